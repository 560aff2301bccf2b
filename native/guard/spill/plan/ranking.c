/* A page is worth moving out for the room that it gives, for as long as it gives it, against what
 * it costs to be without it. */
#include "spill/plan/ranking.h"

#include <stdlib.h>
#include <sys/param.h>

#include "spill/plan/forecast.h"

/* What it costs to move a page out and back, in copies of it. */
#define EMPTY_COST 0.25
#define UNCHANGED_COST 1.0
#define WRITTEN_COST 2.1
/* Remapping takes as long as to copy this much, whatever the page's size. */
#define REMAPPING_BYTES ((size_t)8 << 20)
/* A page that is only read may stay at a little more than its round trip. Its uses then overlap the
 * CPU's work, which they cannot while the program waits for a move. */
#define READ_IN_PLACE_COST 1.5
/* What a use that has not been timed is hoped to cost. If the page could then stay, it is timed. */
#define UNTIMED_COST 0.5
/* With no period, an empty page that was used this recently is one that the allocator reuses. */
#define RECENT_LAUNCHES 64

static bool needs_copy(const page_facts *facts) {
    return !facts->is_empty && (!facts->has_backup || facts->is_written);
}

static double round_trip(const page_facts *facts) {
    if (facts->is_empty) return EMPTY_COST;
    return needs_copy(facts) ? WRITTEN_COST : UNCHANGED_COST;
}

/* What a small page costs beyond that, in every step. It is less than one copy, so that a page
 * which needs none is still the better choice. */
static double cost_of_smallness(const page_facts *facts) {
    return MAX(((double)REMAPPING_BYTES / (double)MAX(facts->bytes, REMAPPING_BYTES)) - EMPTY_COST,
               0);
}

/* The most that its uses may cost, if it is to stay in host RAM. */
static double in_place_limit(const page_facts *facts) {
    if (facts->on_host ? facts->left_empty : facts->is_empty) return EMPTY_COST;
    return facts->is_written && !facts->came_empty ? WRITTEN_COST : READ_IN_PLACE_COST;
}

/* A move that is no exchange may be for good, as under graphs. The page's size then does not
 * matter.
 */
static candidate assess(const paging_state *state, uint32_t page, const outlook *ahead,
                        bool is_exchange) {
    uint64_t period = ahead->period;
    const page_facts *facts = &state->pages[page];
    candidate found = {.page = page,
                       .serial = state->trace->pages[page].serial,
                       .bytes = facts->bytes,
                       .next = facts->is_awaited ? 1 : ahead->next,
                       .cost = round_trip(facts) + (is_exchange ? cost_of_smallness(facts) : 0),
                       .period = period,
                       .is_foretold = ahead->is_foretold,
                       .is_empty = facts->is_empty,
                       .growth = ahead->growth,
                       .needs_copy = needs_copy(facts)};
    double relief = facts->is_awaited ? 0 : ahead->relief;
    double in_place = ahead->in_place / state->copy_cost;
    double hoped = in_place + (UNTIMED_COST * ahead->untimed);
    found.may_be_light =
        period && !facts->is_vacant && !facts->is_awaited && hoped < in_place_limit(facts);
    found.is_light = found.may_be_light && !ahead->untimed;
    if (found.is_light) {
        /* It stays out for good, and costs only what its uses do. */
        found.next = MAX(period, ahead->next);
        relief = (double)found.next;
        found.cost = MAX(MIN(in_place, found.cost), 1e-6);
    } else if (found.may_be_light && !facts->is_empty) {
        /* Its uses can be timed only once it is in host RAM. */
        found.cost = MIN(found.cost, MAX(hoped, UNCHANGED_COST));
    }
    found.worth = relief / found.cost;
    /* The time of an empty page's last use says little, and no page costs less to be wrong about.
     */
    if (!period && facts->is_empty && found.next > RECENT_LAUNCHES) found.worth *= TRACE_LAUNCHES;
    return found;
}

/* With no period, a page is expected to be used as often as in its last burst. One whose tensors
 * come and go is expected to be used heavily. */
static bool may_stay_unforetold(const paging_state *state, const page_use *use, double cost) {
    const page_facts *facts = &state->pages[use->page];
    const uint32_t *uses = state->trace->pages[use->page].burst_uses;
    double each = cost < 0 ? UNTIMED_COST : cost / state->copy_cost;
    return !facts->is_empty && !facts->came_empty && !facts->left_empty &&
           each * MAX(uses[0], uses[1]) < in_place_limit(facts);
}

static void assess_named(const paging_state *state, const launch_request *launch, ranking *pages) {
    double cost = state->site_costs[trace_launch(state->trace, launch->number)->site];
    EACH_USE(use, state->trace, launch->number) {
        candidate *named = &pages->all[use->page];
        named->next = 0;
        if (!named->period) named->may_be_light = may_stay_unforetold(state, use, cost);
        if (cost < 0 && !launch->may_time) named->may_be_light = false;
    }
}

static int by_worth_then_age(const void *one, const void *other) {
    const candidate *left = one;
    const candidate *right = other;
    if (left->worth != right->worth) return left->worth > right->worth ? -1 : 1;
    return left->serial < right->serial ? -1 : 1;
}

static int by_next_use(const void *one, const void *other) {
    const candidate *left = one;
    const candidate *right = other;
    if (left->next != right->next) return left->next < right->next ? -1 : 1;
    return left->serial < right->serial ? -1 : 1;
}

ranking rank(const paging_state *state, const launch_request *launch, const page_choice *needed) {
    uint32_t count = state->trace->page_count;
    outlook *outlooks = malloc((count + 1) * sizeof *outlooks);
    ranking pages = {.all = outlooks ? malloc((3 * (size_t)count + 1) * sizeof(candidate)) : NULL};
    if (pages.all) {
        pages.gpu = pages.all + count;
        pages.host = pages.gpu + count;
        pages.peak_growth = forecast(state->trace, state->site_costs, outlooks);
        for (uint32_t page = 0; page < count; page++) {
            pages.all[page] = assess(state, page, &outlooks[page], launch || needed);
            const page_facts *facts = &state->pages[page];
            if (facts->on_host) continue;
            pages.gpu_bytes += facts->bytes;
            if (facts->is_empty && !facts->is_awaited) pages.empty_bytes += facts->bytes;
        }
        if (launch) assess_named(state, launch, &pages);
        for (size_t i = 0; needed && i < needed->count; i++)
            pages.all[needed->numbers[i]].next = 0;
        for (const candidate *each = pages.all; each < pages.gpu; each++) {
            if (!each->bytes) continue;
            if (state->pages[each->page].on_host)
                pages.host[pages.on_host++] = *each;
            else if (each->next)
                pages.gpu[pages.on_gpu++] = *each;
        }
        qsort(pages.gpu, pages.on_gpu, sizeof(candidate), by_worth_then_age);
        qsort(pages.host, pages.on_host, sizeof(candidate),
              launch || needed ? by_next_use : by_worth_then_age);
    }
    free(outlooks);
    return pages;
}

void rank_by_cost_alone(const paging_state *state, ranking *pages) {
    for (size_t i = 0; i < pages->on_gpu; i++)
        pages->gpu[i].worth = 1 / round_trip(&state->pages[pages->gpu[i].page]);
    if (pages->all) qsort(pages->gpu, pages->on_gpu, sizeof(candidate), by_worth_then_age);
}
