/* Makes up traces for the tests of planning. */
#include "planning.h"

#include <stdlib.h>

#include "support.h"

trace recorded;
const float site_costs[SITE_COUNT] = {[FREE] = 0,
                                      [SPARSE] = (float)(COPY_COST / 10),
                                      [PART_PASS] = (float)(COPY_COST * 0.6),
                                      [NEAR_PASS] = (float)(COPY_COST * 0.85),
                                      [ONE_PASS] = (float)COPY_COST,
                                      [HEAVY] = (float)(70 * COPY_COST),
                                      [UNTIMED] = -1};

void note_pages(uint32_t first, uint32_t end, page_kind kind) {
    for (uint32_t page = first; page < end; page++)
        CHECK(trace_note_page(&recorded, page, page + 1, kind));
}

/* The rings are large, and nothing in them is read before it is written. */
void start_trace(uint32_t pages) {
    free(recorded.pages);
    recorded.pages = NULL;
    recorded.page_count = 0;
    recorded.launch_count = recorded.use_count = 0;
    for (int kind = 0; kind < PERIOD_KINDS; kind++)
        recorded.periods[kind] = recorded.sought_at[kind] = 0;
    note_pages(0, pages, PAGE_IS_REUSED);
}

void use_in_turn(uint32_t site, uint32_t first, uint32_t end) {
    for (uint32_t page = first; page < end; page++) {
        trace_add_launch(&recorded, site, 0);
        trace_add_use(&recorded, (page_use){page, 1});
    }
}

void use_in_steps(int steps, uint32_t site, uint32_t first, uint32_t end) {
    while (steps--)
        use_in_turn(site, first, end);
}

uint32_t random_below(uint64_t *seed, uint32_t limit) {
    *seed = (*seed * 6364136223846793005U) + 1442695040888963407U;
    return (uint32_t)(*seed >> 33) % limit;
}
