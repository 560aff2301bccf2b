/* Makes up traces for the tests of planning. */
#ifndef PLANNING_H
#define PLANNING_H

#include "spill/plan/trace.h"

#define COPY_COST 30e-12
/* Sites, by what their launches cost in host RAM. */
enum { FREE, SPARSE, PART_PASS, NEAR_PASS, ONE_PASS, HEAVY, UNTIMED, SITE_COUNT };

extern trace recorded;
extern const float site_costs[SITE_COUNT];

void note_pages(uint32_t first, uint32_t end, page_kind kind);
/* Starts afresh, with reused pages. Lower numbers are older pages. */
void start_trace(uint32_t pages);
/* One launch for each page from `first` up to, but without, `end`. */
void use_in_turn(uint32_t site, uint32_t first, uint32_t end);
void use_in_steps(int steps, uint32_t site, uint32_t first, uint32_t end);
uint32_t random_below(uint64_t *seed, uint32_t limit);

#endif
