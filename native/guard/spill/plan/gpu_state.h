/* All that planning knows of one GPU. The pages' lock guards it. */
#pragma once

#include "spill/plan/pacing.h"
#include "spill/plan/planner.h"
#include "spill/plan/timing.h"

struct page;

/* The GPUs that have pages in host RAM. While there are none, a launch only tests this. */
extern _Atomic device_set paging_devices;

typedef struct gpu_state {
    int device;
    trace trace;
    timings timings;
    /* One for each of the trace's pages: */
    page_facts *facts;
    bool *stays;
    uint32_t fact_count;
    uint64_t stays_until; /* the launch at which `stays` is out of date */

    double copy_cost;                 /* seconds per byte */
    size_t left_free;                 /* by paging, and so no neighbour's */
    backoff backoff;                  /* after an exchange has failed */
    double exchanged_at, switched_at; /* for a launch, and for a turn */
    double lost_seconds;              /* to exchanges, and to work on host RAM */
} gpu_state;

/* NULL if host memory has run out. It is made at the GPU's first shortage, and never freed. */
gpu_state *gpu_state_of(int device);
/* Tells the trace of a page. False if host memory has run out. */
bool gpu_state_note_page(gpu_state *gpu, const struct page *listed);
/* The state as the planner takes it, with all facts read afresh. False if host memory has run out.
 */
bool gpu_state_read(gpu_state *gpu, paging_state *state);

void gpu_states_reset_after_fork(void);
