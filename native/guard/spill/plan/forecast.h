/* When each page will next be used, going by a trace. */
#pragma once

#include "spill/plan/trace.h"

typedef struct outlook {
    uint64_t next;    /* launches until its next use */
    double relief;    /* the same, with launches near the tensors' peak counting for more */
    bool is_foretold; /* by what has repeated; otherwise `next` only mirrors its last use */
    uint64_t period;  /* with which the page's uses repeat, or 0 */
    /* Over that period: */
    bool is_unused;
    int64_t growth;   /* how many more bytes the tensors will take at its next use than now */
    double in_place;  /* the seconds per byte that its timed uses take while it is in host RAM */
    unsigned untimed; /* how many other uses it has */
} outlook;

/* Fills in an outlook for each page of the trace. `site_costs` are seconds per byte in host RAM,
 * and negative where that is unknown. Returns the tensors' growth by their peak, or 0 with no
 * period. */
int64_t forecast(const trace *of, const float *site_costs, outlook *outlooks);
