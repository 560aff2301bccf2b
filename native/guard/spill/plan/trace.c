/* Records launches, and finds the period with which they repeat. */
#include "spill/plan/trace.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define LONGEST_GAP_IN_BURST 16
/* A lasting page that is used again within this many launches is left out of the key. It is most
 * likely a workspace, which every layer uses. */
#define SHORTEST_GAP_OF_WEIGHTS 64

/* A period is judged by this many of the newest launches that have a key. The short span notices a
 * period soon after it has begun, and the long one tolerates tensors that change their places. */
#define SHORT_SPAN 32
#define LONG_SPAN 256
#define FEWEST_COMPARED 8
#define MOST_CANDIDATES 64
#define MOST_MULTIPLES 8
/* How many of the newest keys are looked for, until one is found to have come before. */
#define MOST_ANCHORS 4
/* A search that finds no exact period reads the whole trace. So the longer that is, the rarer they
 * are. */
#define READ_FOR_EACH_LAUNCH 1024

bool trace_note_page(trace *of, uint32_t number, uint64_t serial, page_kind kind) {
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
    of->pages[number].kind = kind;
    return true;
}

uint64_t trace_add_launch(trace *of, uint32_t site, size_t tensor_bytes) {
    of->launches[++of->launch_count % TRACE_LAUNCHES] = (launch_record){
        .first_use = of->use_count, .site = site, .tensor_bytes = (int64_t)tensor_bytes};
    return of->launch_count;
}

static void add_to_key(uint64_t *key, uint64_t page) {
    *key = (*key + page + 1) * 0x9e3779b97f4a7c15;
}

void trace_add_use(trace *of, page_use use) {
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
    bool is_rare = !history->last_use || now > history->last_use + SHORTEST_GAP_OF_WEIGHTS;
    history->last_use = now;
    of->uses[of->use_count++ % TRACE_USES] = use;
    uint64_t *keys = of->launches[now % TRACE_LAUNCHES].keys;
    if (history->kind != PAGE_HAS_SMALL_TENSORS) add_to_key(&keys[OF_ALL_PAGES], use.page);
    /* A model that is made afresh gets the old one's page numbers, but not its serials. */
    if (history->kind == PAGE_IS_LASTING && is_rare)
        add_to_key(&keys[OF_LASTING_PAGES], history->serial);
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

typedef struct tally {
    unsigned compared, matches;
} tally;

static void compare(const trace *of, period_kind kind, uint64_t at, uint64_t period, tally *found) {
    uint64_t key = trace_launch(of, at)->keys[kind];
    found->compared += key != 0;
    found->matches += key && key == trace_launch(of, at - period)->keys[kind];
}

/* How many launches the period has foretold. `matches` is 0 if it is not to be trusted. */
static tally score(const trace *of, period_kind kind, uint64_t period, uint64_t oldest) {
    tally all = {0};
    tally recent = {0};
    tally lasting = {0};
    for (uint64_t at = of->launch_count; at >= oldest + period && all.compared < LONG_SPAN; at--) {
        compare(of, kind, at, period, &all);
        compare(of, OF_LASTING_PAGES, at, period, &lasting);
        if (all.compared <= SHORT_SPAN) recent = all;
    }
    /* The layers of a model may all use the same temporaries, but each has its own weights. */
    bool is_layer = kind == OF_ALL_PAGES && lasting.compared >= FEWEST_COMPARED &&
                    4 * lasting.matches < lasting.compared;
    bool has_enough = 4 * recent.matches >= 3 * recent.compared || 2 * all.matches >= all.compared;
    if (all.compared < MIN(period, FEWEST_COMPARED) || is_layer || !has_enough) all.matches = 0;
    return all;
}

/* Where keys change, a multiple of the period can score best by chance. Pages that are read once a
 * step would then seem to be read several times. A part that equals the lasting pages'
 * period is most likely the step, so it is taken even with a third fewer matches. */
static uint64_t shortest_as_good(const trace *of, period_kind kind, uint64_t period, unsigned found,
                                 uint64_t oldest) {
    for (uint64_t parts = MOST_MULTIPLES; period && parts > 1; parts--) {
        uint64_t part = period / parts;
        bool is_step = kind == OF_ALL_PAGES && part == of->periods[OF_LASTING_PAGES];
        unsigned chance = (is_step ? found : MIN(found, LONG_SPAN - found)) / 3;
        if (period % parts == 0 && score(of, kind, part, oldest).matches + chance >= found)
            return part;
    }
    return period;
}

static uint64_t search(const trace *of, period_kind kind, uint64_t oldest) {
    uint64_t best = 0;
    unsigned best_score = 0;
    unsigned anchors = 0;
    for (uint64_t anchor = of->launch_count; !best && anchor > oldest && anchors < MOST_ANCHORS;
         anchor--) {
        uint64_t key = trace_launch(of, anchor)->keys[kind];
        anchors += key != 0;
        unsigned candidates = 0;
        /* A longer period is compared with no more launches, so it cannot score above this. */
        unsigned possible = LONG_SPAN;
        for (uint64_t at = anchor - 1;
             key && at >= oldest && candidates < MOST_CANDIDATES && best_score < possible; at--) {
            if (trace_launch(of, at)->keys[kind] != key) continue;
            candidates++;
            tally found = score(of, kind, anchor - at, oldest);
            possible = found.compared;
            if (found.matches <= best_score) continue;
            best = anchor - at;
            best_score = found.matches;
        }
    }
    return shortest_as_good(of, kind, best, best_score, oldest);
}

/* If steps are interrupted, as by an evaluation, a span of many steps also holds as a period. A
 * page that is read once a step would then seem to be read many times. So the search goes on while
 * a period holds, and a shorter one that holds replaces it. */
static void find_period(trace *of, period_kind kind, uint64_t oldest) {
    bool holds =
        of->periods[kind] && score(of, kind, of->periods[kind], oldest).matches == LONG_SPAN;
    uint64_t pause = holds ? LONG_SPAN : (of->launch_count - oldest) / READ_FOR_EACH_LAUNCH;
    if (of->launch_count <= of->sought_at[kind] + pause) return;
    uint64_t found = search(of, kind, oldest);
    if (!holds || (found && score(of, kind, found, oldest).matches == LONG_SPAN))
        of->periods[kind] = found;
    of->sought_at[kind] = of->launch_count;
}

void trace_find_period(trace *of) {
    uint64_t oldest = oldest_launch(of);
    find_period(of, OF_LASTING_PAGES, oldest);
    find_period(of, OF_ALL_PAGES, oldest);
}
