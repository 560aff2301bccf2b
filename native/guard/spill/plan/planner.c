/* What is needed soonest comes in, and what ranking.c puts first goes out. A page that takes less
 * time to use in host RAM than to move stays there. */
#include "spill/plan/planner.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "spill/plan/ranking.h"

/* Each exchange costs a drain, and each page that comes in early costs room. */
#define LARGEST_BATCH ((size_t)1 << 30)
#define BATCHES_IN_ROOM 4
#define HORIZONS_IN_PERIOD 6
#define HORIZON_WITH_NO_PERIOD 64
#define SHORTEST_VERDICT 256
#define NEARLY_AS_GOOD 0.7
/* More than timings differ by chance, so that two pages do not keep changing places. */
#define CLEARLY_WORSE 1.3

static bool may_displace(const candidate *wanted, const candidate *victim) {
    /* An exchange that is made for good need only be clearly for the better. */
    if (wanted->may_be_light)
        return wanted->is_light && victim->is_light && CLEARLY_WORSE * victim->cost < wanted->cost;
    /* The order of last use is a poor guide, so it is not worth a copy out. */
    if (wanted->next && !wanted->is_foretold) return victim->is_empty;
    return victim->next > 2 * wanted->next;
}

typedef struct plan {
    const ranking *pages;
    page_choice *out, *in;
    size_t room, bytes_in;
    int64_t for_tensors; /* the room, and the empty pages on the GPU, as the plan leaves them */
} plan;

/* A victim of the same size hands on its frame, which is faster than making one. So if one is
 * nearly as good as the first, it takes that one's place. */
static void prefer_same_size(candidate *first, const candidate *end, const candidate *wanted) {
    for (candidate *each = first; each < end && each->worth >= NEARLY_AS_GOOD * first->worth;
         each++) {
        if (each->bytes != wanted->bytes || !may_displace(wanted, each)) continue;
        candidate found = *each;
        memmove(first + 1, first, (size_t)(each - first) * sizeof *first);
        *first = found;
        return;
    }
}

/* Whether the page would find room in time with no more data going out. Data comes in as tensors
 * are freed. A page that is filled is taken to last until their peak. */
static bool can_wait(const plan *making, const candidate *wanted, int64_t for_tensors) {
    return wanted->next &&
           (wanted->is_empty ? making->pages->peak_growth : wanted->growth) <= for_tensors;
}

/* Adds the page, and those that must make room for it. Returns false if that is not worth it. */
static bool bring_in(plan *making, const candidate *wanted) {
    size_t victims = making->out->count;
    size_t room = making->room;
    int64_t for_tensors = making->for_tensors - (wanted->is_empty ? 0 : (int64_t)wanted->bytes);
    if (room < wanted->bytes)
        prefer_same_size(making->pages->gpu + victims, making->pages->gpu + making->pages->on_gpu,
                         wanted);
    for (; room < wanted->bytes; victims++) {
        if (victims == MIN(making->pages->on_gpu, BATCH_PAGES)) return false;
        const candidate *victim = &making->pages->gpu[victims];
        if (!may_displace(wanted, victim)) return false;
        if (victim->needs_copy && !victim->is_light && can_wait(making, wanted, for_tensors))
            return false;
        if (!victim->is_empty) for_tensors += (int64_t)victim->bytes;
        making->out->numbers[victims] = victim->page;
        room += victim->bytes;
    }
    if (making->in->count == BATCH_PAGES) return false;
    making->in->numbers[making->in->count++] = wanted->page;
    making->out->count = victims;
    making->for_tensors = for_tensors;
    making->room = room - wanted->bytes;
    making->bytes_in += wanted->bytes;
    return true;
}

/* With no period, a miss on a page with data is taken for a backward pass, which needs the other
 * pages in the reverse of the order in which it last used them. */
static bool is_due(const plan *making, const candidate *wanted) {
    const ranking *pages = making->pages;
    if (wanted->period)
        return wanted->is_foretold && wanted->next <= (wanted->period / HORIZONS_IN_PERIOD) + 1;
    if (wanted->is_foretold) return wanted->next <= HORIZON_WITH_NO_PERIOD;
    return !wanted->is_empty && !pages->all[making->in->numbers[0]].is_empty;
}

static void look_ahead(plan *making) {
    const ranking *pages = making->pages;
    size_t batch = MIN(LARGEST_BATCH, pages->gpu_bytes / BATCHES_IN_ROOM);
    for (const candidate *each = pages->host; each < pages->host + pages->on_host; each++) {
        if (!each->next || each->may_be_light || !is_due(making, each)) continue;
        if (making->bytes_in >= batch || !bring_in(making, each)) return;
    }
}

static void bring_in_needed(plan *making) {
    const ranking *pages = making->pages;
    making->for_tensors = (int64_t)(pages->empty_bytes + making->room);
    for (const candidate *each = pages->host; each < pages->host + pages->on_host; each++)
        if (!each->next && !each->may_be_light) bring_in(making, each);
    if (making->in->count) look_ahead(making);
}

void plan_tensor(const paging_state *state, size_t room, page_choice *out, page_choice *in) {
    ranking pages = rank(state, NULL, in);
    in->count = 0;
    bring_in_needed(&(plan){.pages = &pages, .out = out, .in = in, .room = room});
    free(pages.all);
}

uint64_t plan_launch(const paging_state *state, const launch_request *launch, page_choice *out,
                     page_choice *in, bool *stays) {
    ranking pages = rank(state, launch, NULL);
    plan making = {.pages = &pages, .out = out, .in = in, .room = launch->room};
    bring_in_needed(&making);
    const candidate *end = pages.host + pages.on_host;
    for (const candidate *each = pages.host; each < end; each++) {
        stays[each->page] = each->may_be_light && (each->is_foretold || !each->next);
        if (each->is_light && each->is_foretold) bring_in(&making, each);
    }
    free(pages.all);
    const uint64_t *periods = state->trace->periods;
    uint64_t period = MAX(periods[OF_ALL_PAGES], periods[OF_LASTING_PAGES]);
    return period ? MAX(period, SHORTEST_VERDICT) : 0;
}

static void take_in_order(ranking *pages, size_t bytes, size_t limit, page_choice *out) {
    size_t chosen = 0;
    for (size_t i = 0; i < pages->on_gpu && chosen < bytes && out->count < BATCH_PAGES; i++) {
        if (pages->gpu[i].bytes > limit - chosen) continue;
        out->numbers[out->count++] = pages->gpu[i].page;
        chosen += pages->gpu[i].bytes;
    }
    free(pages->all);
}

void plan_move_out(const paging_state *state, size_t bytes, size_t limit, page_choice *out) {
    ranking pages = rank(state, NULL, NULL);
    take_in_order(&pages, bytes, limit, out);
}

void plan_move_out_for_turn(const paging_state *state, size_t bytes, size_t limit,
                            page_choice *out) {
    ranking pages = rank(state, NULL, NULL);
    rank_by_cost_alone(state, &pages);
    take_in_order(&pages, bytes, limit, out);
}

void plan_move_in(const paging_state *state, size_t bytes, page_choice *in) {
    ranking pages = rank(state, NULL, NULL);
    for (size_t i = pages.on_host; i-- && in->count < BATCH_PAGES;) {
        if (pages.host[i].bytes > bytes) continue;
        in->numbers[in->count++] = pages.host[i].page;
        bytes -= pages.host[i].bytes;
    }
    free(pages.all);
}
