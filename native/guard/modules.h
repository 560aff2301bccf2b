/* Walking the loaded libraries without endangering a fork. */
#pragma once

#include "framework.h" /* each_module and read_frames, which the frameworks use too */

void modules_before_fork(void);
void modules_after_fork(void);
void modules_reset_after_fork(void);
