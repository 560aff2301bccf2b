/* Replays a recorded trace through the planner, as plan/pager.c drives it.
 *
 * Usage: replay ROOM_MIB training|inference < TRACE. tests/spill/traces/README.md has the format.
 * For each launch it prints the period, and since the launch before: the MiB copied, and the number
 * of exchanges. The last column is the MiB that the launch used in host RAM. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "spill/plan/planner.h"

#define MEBI ((size_t)1 << 20)
#define MOST_PAGES 4096

/* Microseconds for each MiB. */
#define COPY 30.0
/* As in plan/pager.c. */
#define COSTLY 2

static trace launches;
static page_facts facts[2 * MOST_PAGES]; /* the trace has up to twice as many as it was shown */
static bool has_host_frame[2 * MOST_PAGES], has_changed[2 * MOST_PAGES], stays[2 * MOST_PAGES];
static float site_costs[TRACE_SITES];
static const paging_state state = {&launches, facts, site_costs, COPY * 1e-6 / MEBI};

static size_t room, on_gpu, tensor_bytes, exchanges;
static uint64_t stays_until;
static bool is_training;
static double copied_mib;

static void require(bool condition, const char *complaint) {
    if (condition) return;
    (void)fprintf(stderr, "replay: %s, at launch %zu\n", complaint, (size_t)launches.launch_count);
    exit(EXIT_FAILURE); // NOLINT(concurrency-mt-unsafe): it has one thread
}

static double mib_of(uint32_t page) {
    return (double)facts[page].bytes / MEBI;
}

/* Takes a frame of the same size from a page on the GPU, first from one that cannot use it. */
static void take_host_frame(size_t bytes) {
    for (int even_if_useful = 0; even_if_useful < 2; even_if_useful++)
        for (uint32_t page = 0; page < launches.page_count; page++) {
            page_facts *other = &facts[page];
            if (!has_host_frame[page] || other->on_host || other->bytes != bytes) continue;
            if (other->has_backup && !even_if_useful) continue;
            has_host_frame[page] = other->has_backup = false;
            return;
        }
}

static void move_out(uint32_t page) {
    page_facts *moved = &facts[page];
    if (!has_host_frame[page]) take_host_frame(moved->bytes);
    if (moved->has_backup && !moved->is_empty) moved->is_written = has_changed[page];
    if (!moved->is_empty && (!moved->has_backup || has_changed[page])) copied_mib += mib_of(page);
    moved->has_backup = false;
    moved->left_empty = moved->is_empty;
    moved->is_vacant = moved->is_empty && !moved->is_awaited;
    moved->on_host = has_host_frame[page] = true;
    on_gpu -= moved->bytes;
}

static void move_in(uint32_t page) {
    page_facts *moved = &facts[page];
    if (!moved->is_empty) copied_mib += mib_of(page);
    moved->has_backup = !moved->is_empty && !moved->is_written;
    moved->came_empty = moved->is_empty;
    moved->on_host = moved->is_vacant = has_changed[page] = false;
    on_gpu += moved->bytes;
}

static void exchange(const page_choice *out, const page_choice *in) {
    exchanges += out->count || in->count;
    for (size_t i = 0; i < out->count; i++)
        move_out(out->numbers[i]);
    for (size_t i = 0; i < in->count; i++)
        move_in(in->numbers[i]);
}

static void replace_page(uint32_t page, size_t bytes) {
    static uint64_t serial;
    if (!facts[page].on_host) on_gpu -= facts[page].bytes;
    facts[page] = (page_facts){0};
    has_host_frame[page] = false;
    require(trace_note_page(&launches, page, ++serial, PAGE_IS_LASTING), "no memory");
    while (on_gpu + bytes > room) {
        page_choice out = {0};
        trace_find_period(&launches);
        plan_move_out(&state, on_gpu + bytes - room, SIZE_MAX, &out);
        require(out.count, "a page is larger than the room");
        exchange(&out, &(page_choice){0});
    }
    facts[page].bytes = bytes;
    on_gpu += bytes;
}

/* The next number of the line that is being read. */
static double next_number(char **line) {
    char *start = *line + (**line == ':');
    double number = strtod(start, line);
    require(*line != start, "a number is missing");
    return number;
}

static uint32_t next_index(char **line, uint32_t limit) {
    double number = next_number(line);
    require(number >= 0 && number < limit, "a number is out of range");
    return (uint32_t)number;
}

/* A replay cannot time a launch, so a site with no cost is never tried in host RAM. */
static void plan_if_needed(uint64_t number, double cost) {
    bool wants_plan = false;
    EACH_USE(use, &launches, number) {
        bool may_stay = stays[use->page] && number < stays_until;
        wants_plan |= facts[use->page].on_host && (!may_stay || cost < 0 || cost > COSTLY * COPY);
    }
    if (!wants_plan) return;
    page_choice out = {0};
    page_choice in = {0};
    launch_request request = {.number = number, .room = room - on_gpu};
    trace_find_period(&launches);
    stays_until = number + plan_launch(&state, &request, &out, &in, stays);
    exchange(&out, &in);
    require(on_gpu <= room, "the room is overfilled");
}

static void launch(char *line) {
    uint32_t site = next_index(&line, TRACE_SITES);
    double cost = next_number(&line);
    site_costs[site] = (float)(cost * 1e-6 / MEBI);
    uint64_t number = trace_add_launch(&launches, site, tensor_bytes);
    while (*line == ' ') {
        page_use use = {.page = next_index(&line, launches.page_count)};
        use.share = (float)next_number(&line) / 100;
        launches.pages[use.page].kind = (page_kind)next_index(&line, PAGE_HAS_SMALL_TENSORS + 1);
        trace_add_use(&launches, use);
    }
    plan_if_needed(number, cost);
    double in_place_mib = 0;
    EACH_USE(use, &launches, number) {
        if (facts[use->page].on_host) in_place_mib += mib_of(use->page) * (double)use->share;
        /* A trace does not show writes, so in training every use counts as one. */
        has_changed[use->page] |= is_training;
    }
    uint64_t period = launches.periods[OF_ALL_PAGES];
    if (!period) period = launches.periods[OF_LASTING_PAGES];
    printf("%zu %.0f %zu %.2f\n", (size_t)period, copied_mib, exchanges, in_place_mib);
    copied_mib = 0;
    exchanges = 0;
}

static void hand_out_tensor(char *line) {
    page_choice out = {0};
    page_choice in = {0};
    while (*line == ' ') {
        uint32_t page = next_index(&line, launches.page_count);
        facts[page].is_awaited = true;
        if (facts[page].is_vacant && in.count < BATCH_PAGES) in.numbers[in.count++] = page;
    }
    if (!in.count) return;
    trace_find_period(&launches);
    plan_tensor(&state, room - on_gpu, &out, &in);
    exchange(&out, &in);
    require(on_gpu <= room, "the room is overfilled");
}

static void note_page(char kind, char *line) {
    uint32_t page = next_index(&line, MOST_PAGES);
    if (kind == 'P') {
        replace_page(page, (size_t)next_number(&line) * MEBI);
        return;
    }
    require(kind == 'E' || kind == 'F', "a line is of no known kind");
    require(page < launches.page_count, "no page has that number");
    if (kind == 'E') launches.pages[page].kind = PAGE_IS_REUSED;
    facts[page].is_empty = kind == 'E';
    facts[page].is_awaited = false;
    facts[page].is_vacant &= kind == 'E';
    has_changed[page] = true;
}

int main(int count, char **arguments) {
    require(count == 3, "usage: replay ROOM_MIB training|inference < TRACE");
    room = (size_t)next_number(&arguments[1]) * MEBI;
    is_training = !strcmp(arguments[2], "training");
    static char line[1 << 16];
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line + 1;
        if (line[0] == 'L')
            launch(rest);
        else if (line[0] == 'T')
            hand_out_tensor(rest);
        else if (line[0] == 'B')
            tensor_bytes = (size_t)next_number(&rest) * MEBI;
        else
            note_page(line[0], rest);
    }
    return 0;
}
