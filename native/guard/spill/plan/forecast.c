/* Foretells uses from the last period of a trace or, where it has none, from each page's own past.
 */
#include "spill/plan/forecast.h"

#include <sys/param.h>

/* A page that was used this recently may be in the middle of a burst. */
#define JUST_USED 4
/* What room is worth far from the tensors' peak, against 1 at the peak. */
#define LEAST_SCARCITY 0.01

static uint64_t age_of(const trace *of, uint32_t page) {
    return of->launch_count + 1 - MAX(of->pages[page].last_use, of->pages[page].born);
}

/* With changing shapes, weights and optimizer state are still used at steady intervals. Training
 * needs its other pages in the reverse of the order in which it last used them.
 *
 * Two intervals can be alike by chance, and a page that comes in for nothing displaces another. So
 * an interval only ever puts the next use off. */
static outlook by_own_past(const trace *of, uint32_t page) {
    const page_history *past = &of->pages[page];
    uint64_t age = age_of(of, page);
    uint64_t due = past->burst_began + past->gaps[0];
    bool is_steady = past->gaps[1] &&
                     4 * MAX(past->gaps[0], past->gaps[1]) <= 5 * MIN(past->gaps[0], past->gaps[1]);
    if (!is_steady || age <= JUST_USED || due <= of->launch_count + age)
        return (outlook){.next = age};
    return (outlook){.next = due - of->launch_count, .is_foretold = true};
}

/* How much must be in host RAM is settled near the tensors' peak. Elsewhere, empty pages can make
 * room with no copy. So a launch counts for half as much with each 4% that it is below the peak. */
static double scarcity_at(const launch_record *launch, int64_t peak) {
    double share = peak ? (double)launch->tensor_bytes / (double)peak : 1;
    for (int squared = 0; squared < 4; squared++)
        share *= share;
    return LEAST_SCARCITY + share;
}

/* Where few pages are lasting, their period can be only part of a step, or many steps. So it is not
 * for a page that it leaves out, nor if all pages have a shorter one. */
static period_kind period_kind_of(const trace *of, uint32_t page) {
    uint64_t own = of->periods[OF_LASTING_PAGES];
    uint64_t common = of->periods[OF_ALL_PAGES];
    bool fits = age_of(of, page) <= own && (!common || own <= common);
    return of->pages[page].kind == PAGE_IS_LASTING && fits ? OF_LASTING_PAGES : OF_ALL_PAGES;
}

static void add_launch(const trace *of, period_kind kind, uint64_t number, double relief,
                       const float *site_costs, outlook *outlooks) {
    const launch_record *made = trace_launch(of, number);
    uint64_t period = of->periods[kind];
    float cost = site_costs[made->site];
    bool has_changed = number > period && 2 * period < TRACE_LAUNCHES &&
                       made->keys[kind] != trace_launch(of, number - period)->keys[kind];
    uint64_t ahead = number + period - of->launch_count;
    /* What was not foretold last time may not be this time, so it may come again sooner. */
    uint64_t next = has_changed ? MIN(ahead, of->launch_count + 1 - number) : ahead;
    EACH_USE(use, of, number) {
        outlook *found = &outlooks[use->page];
        if (number <= of->pages[use->page].born || period_kind_of(of, use->page) != kind) continue;
        if (found->is_unused || next < found->next) {
            found->next = next;
            found->is_foretold = next == ahead;
            found->relief = found->is_foretold ? relief : (double)next;
            found->growth = made->tensor_bytes - trace_launch(of, of->launch_count)->tensor_bytes;
        }
        found->is_unused = false;
        found->in_place += cost < 0 ? 0 : (double)(cost * use->share);
        found->untimed += cost < 0;
    }
}

/* Returns the tensors' growth by their peak. */
static int64_t add_period(const trace *of, period_kind kind, const float *site_costs,
                          outlook *outlooks) {
    uint64_t period = of->periods[kind];
    if (!period) return 0;
    uint64_t first = of->launch_count + 1 - period;
    int64_t peak = 0;
    double whole = 0;
    double so_far = 0;
    for (uint64_t number = first; number <= of->launch_count; number++)
        peak = MAX(peak, trace_launch(of, number)->tensor_bytes);
    for (uint64_t number = first; number <= of->launch_count; number++)
        whole += scarcity_at(trace_launch(of, number), peak);
    for (uint64_t number = first; number <= of->launch_count; number++) {
        so_far += scarcity_at(trace_launch(of, number), peak);
        add_launch(of, kind, number, (double)period * so_far / whole, site_costs, outlooks);
    }
    return peak - trace_launch(of, of->launch_count)->tensor_bytes;
}

int64_t forecast(const trace *of, const float *site_costs, outlook *outlooks) {
    for (uint32_t page = 0; page < of->page_count; page++) {
        outlook *each = &outlooks[page];
        uint64_t period = of->periods[period_kind_of(of, page)];
        *each = period ? (outlook){.next = age_of(of, page), .period = period, .is_unused = true}
                       : by_own_past(of, page);
        each->relief = (double)each->next;
    }
    int64_t growth = add_period(of, OF_ALL_PAGES, site_costs, outlooks);
    int64_t lasting_growth = add_period(of, OF_LASTING_PAGES, site_costs, outlooks);
    /* A page that is newer than the period has had no chance to be used. */
    for (outlook *each = outlooks; each < outlooks + of->page_count; each++) {
        if (!each->is_unused || each->next > each->period) continue;
        each->is_unused = false;
        each->untimed = TRACE_LAUNCHES;
    }
    return of->periods[OF_ALL_PAGES] ? growth : lasting_growth;
}
