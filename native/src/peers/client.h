/* Sends requests to the other processes, and collects their replies. */
#pragma once

#include "peers/protocol.h"

typedef struct peer {
    peer_id id;
    peer_request request; /* none is sent while its verb is 0 */
    enum { PEER_ABSENT, PEER_ANSWERED, PEER_SILENT, PEER_FAULTY } outcome;
    peer_reply reply; /* with no answer, no figures and a note that says why */
} peer;

/* The other processes, if this one cooperates. Each has a request about that GPU which lacks only
 * its verb. The caller frees the array. */
peer *peers_sharing(int device, size_t *count);
/* Makes the requests, many at a time. Each peer has a moment to acknowledge, and the
 * "reclaim_timeout" setting to answer. */
void peers_exchange(peer *peers, size_t count);
