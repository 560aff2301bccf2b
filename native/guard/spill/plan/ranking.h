/* Puts the pages in order, for the planner to choose from. */
#pragma once

#include "spill/move/order.h"
#include "spill/plan/facts.h"

typedef struct candidate {
    uint32_t page;
    uint64_t serial;
    size_t bytes;
    uint64_t period; /* of its uses, or 0 */
    uint64_t next;   /* 0 for a page that the launch names */
    double cost;     /* of being without it, in copies */
    double worth;    /* of moving it out */
    int64_t growth;  /* of the tensors, by its next use */
    bool is_foretold, is_empty, needs_copy;
    bool is_light, may_be_light; /* it is cheaper to use in host RAM than to move */
} candidate;

typedef struct ranking {
    candidate *all;         /* by page number */
    candidate *gpu, *host;  /* each runs from the page that is most worth moving out */
    size_t on_gpu, on_host; /* how many */
    size_t gpu_bytes;
    size_t empty_bytes;  /* of those, in pages that have no tensor */
    int64_t peak_growth; /* of the tensors, from now */
} ranking;

/* With a launch or `needed`, those pages have a `next` of 0, and `host` runs from the page that is
 * needed soonest. If host memory has run out, no page is ranked. Free `all` afterwards. */
ranking rank(const paging_state *state, const launch_request *launch, const page_choice *needed);
/* Sorts `gpu` again, by what it costs to move each page and not by when it is needed. */
void rank_by_cost_alone(const paging_state *state, ranking *pages);
