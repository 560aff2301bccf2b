/* This process's socket, on which the others ask it for memory. */
#pragma once

#include "peers/protocol.h"

/* Whether cudaretry_cooperate was called, and sharing is not turned off. */
bool server_is_wanted(void);
/* Writes the name of its socket, or "". */
void server_name(char name[SOCKET_NAME_SIZE]);

void server_reset_after_fork(void);
