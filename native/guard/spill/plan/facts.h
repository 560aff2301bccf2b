/* What a plan is made from. */
#pragma once

#include "spill/plan/trace.h"

typedef struct page_facts {
    size_t bytes; /* 0 if there is no such page on this GPU, or it cannot move */
    bool on_host;
    bool is_empty;   /* it holds no data, so it moves with no copy */
    bool is_awaited; /* it is empty, but has a new tensor that a launch is about to fill */
    bool is_vacant;  /* it must come in before it is used */
    bool has_backup; /* with a hash, so it leaves with no copy unless it has changed */
    bool is_written; /* it is known to change between one move and the next */
    bool left_empty, came_empty; /* at its latest move each way */
} page_facts;

typedef struct paging_state {
    const trace *trace;      /* with its period found */
    const page_facts *pages; /* one for each of the trace's */
    const float *site_costs; /* seconds per byte in host RAM; negative if not timed yet */
    double copy_cost;        /* seconds per byte that a move copies */
} paging_state;

typedef struct launch_request {
    uint64_t number;
    size_t room;   /* free memory that may be filled */
    bool may_time; /* it can be timed, if it runs with pages in host RAM */
} launch_request;
