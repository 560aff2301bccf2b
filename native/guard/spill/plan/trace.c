/* Records launches, and finds the period with which they repeat. */
#include "spill/plan/trace.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LONGEST_GAP_IN_BURST 16

/* A period is judged by this many of the newest launches that have a key. The short span notices a
 * period soon after it has begun, and the long one tolerates tensors that change their places. */
#define SHORT_SPAN 32
#define LONG_SPAN 256
#define MOST_CANDIDATES 64
#define MOST_MULTIPLES 8
/* How many of the newest keys are looked for, until one is found to have come before. */
#define MOST_ANCHORS 4
/* A search that finds nothing reads the whole trace. So the longer that is, the rarer they are. */
#define READ_FOR_EACH_LAUNCH 1024

bool trace_note_page(trace *of, uint32_t number, uint64_t serial) {
    if (number >= of->page_count) {
        uint32_t count = 2 * (number + 1);
        page_history *longer = realloc(of->pages, count * sizeof *longer);
        if (!longer) return false;
        memset(longer + of->page_count, 0, (count - of->page_count) * sizeof *longer);
        of->pages = longer;
        of->page_count = count;
    }
    if (of->pages[number].serial != serial)
        of->pages[number] = (page_history){.serial = serial, .born = of->launch_count};
    return true;
}

uint64_t trace_add_launch(trace *of, uint32_t site, size_t tensor_bytes) {
    of->launches[++of->launch_count % TRACE_LAUNCHES] = (launch_record){
        .first_use = of->use_count, .site = site, .tensor_bytes = (int64_t)tensor_bytes};
    return of->launch_count;
}

void trace_add_use(trace *of, page_use use, bool is_key) {
    page_history *history = &of->pages[use.page];
    uint64_t now = of->launch_count;
    /* A GEMM has each operand's address in several of its parameters. */
    if (history->last_use == now) return;
    if (!history->last_use || now > history->last_use + LONGEST_GAP_IN_BURST) {
        history->gaps[1] = history->gaps[0];
        history->gaps[0] = history->last_use ? now - history->burst_began : 0;
        history->burst_began = now;
        history->burst_uses[1] = history->burst_uses[0];
        history->burst_uses[0] = 0;
    }
    history->burst_uses[0]++;
    history->last_use = now;
    of->uses[of->use_count++ % TRACE_USES] = use;
    uint64_t *key = &of->launches[now % TRACE_LAUNCHES].key;
    if (is_key) *key = (*key + use.page + 1) * 0x9e3779b97f4a7c15;
}

/* The oldest launch that is still whole. */
static uint64_t oldest_launch(const trace *of) {
    uint64_t low = of->launch_count >= TRACE_LAUNCHES ? of->launch_count - TRACE_LAUNCHES + 1 : 1;
    for (uint64_t high = of->launch_count; low < high;) {
        uint64_t middle = low + ((high - low) / 2);
        if (trace_launch(of, middle)->first_use + TRACE_USES < of->use_count)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* How many launches the period has foretold, or 0 if those are too few to trust it. */
static unsigned score(const trace *of, uint64_t period, uint64_t oldest) {
    unsigned compared = 0;
    unsigned matches = 0;
    unsigned recent_matches = 0;
    for (uint64_t at = of->launch_count; at >= oldest + period && compared < LONG_SPAN; at--) {
        uint64_t key = trace_launch(of, at)->key;
        if (!key) continue;
        matches += key == trace_launch(of, at - period)->key;
        if (++compared <= SHORT_SPAN) recent_matches = matches;
    }
    if (compared < (period < SHORT_SPAN / 4 ? period : SHORT_SPAN / 4)) return 0;
    unsigned recent = compared < SHORT_SPAN ? compared : SHORT_SPAN;
    return 4 * recent_matches >= 3 * recent || 2 * matches >= compared ? matches : 0;
}

/* Where keys change, a multiple of the period can score best by chance. Pages that are read once a
 * step would then seem to be read several times. */
static uint64_t shortest_as_good(const trace *of, uint64_t period, unsigned found,
                                 uint64_t oldest) {
    unsigned chance = MIN(found, LONG_SPAN - found) / 3;
    for (uint64_t parts = MOST_MULTIPLES; period && parts > 1; parts--)
        if (period % parts == 0 && score(of, period / parts, oldest) + chance >= found)
            return period / parts;
    return period;
}

static uint64_t search(const trace *of, uint64_t oldest) {
    uint64_t best = 0;
    unsigned best_score = 0;
    unsigned anchors = 0;
    for (uint64_t anchor = of->launch_count; !best && anchor > oldest && anchors < MOST_ANCHORS;
         anchor--) {
        uint64_t key = trace_launch(of, anchor)->key;
        anchors += key != 0;
        unsigned candidates = 0;
        for (uint64_t at = anchor - 1;
             key && at >= oldest && candidates < MOST_CANDIDATES && best_score < LONG_SPAN; at--) {
            if (trace_launch(of, at)->key != key) continue;
            candidates++;
            unsigned found = score(of, anchor - at, oldest);
            if (found > best_score) best = anchor - at;
            if (found > best_score) best_score = found;
        }
    }
    return shortest_as_good(of, best, best_score, oldest);
}

/* If steps are interrupted, as by an evaluation, a span of many steps also holds as a period. A
 * page that is read once a step would then seem to be read many times. So the search goes on while
 * a period holds, and a shorter one that holds replaces it. */
void trace_find_period(trace *of) {
    uint64_t oldest = oldest_launch(of);
    bool holds = of->period && score(of, of->period, oldest) == LONG_SPAN;
    uint64_t pause = holds ? LONG_SPAN : (of->launch_count - oldest) / READ_FOR_EACH_LAUNCH;
    if ((holds || !of->period) && of->launch_count <= of->period_sought_at + pause) return;
    uint64_t found = search(of, oldest);
    if (!holds || (found && score(of, found, oldest) == LONG_SPAN)) of->period = found;
    of->period_sought_at = of->launch_count;
}
