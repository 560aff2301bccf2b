/* Which pages the planner moves, for traces that the test makes up. */
#include <string.h>

#include "planning.h"
#include "spill/plan/planner.h"
#include "support.h"

enum { MOST_PAGES = 1024 };
static const size_t PAGE = (size_t)32 << 20;

static page_facts facts[2 * MOST_PAGES]; /* a trace has up to twice as many as it was shown */
static const paging_state state = {&recorded, facts, site_costs, COPY_COST};
static page_choice out, in;
static bool stays[2 * MOST_PAGES];

/* The first `on_host` of the pages are in host RAM. */
static void start(uint32_t pages, uint32_t on_host) {
    start_trace(pages);
    memset(facts, 0, sizeof facts);
    for (uint32_t page = 0; page < pages; page++)
        facts[page] = (page_facts){.bytes = PAGE, .on_host = page < on_host};
}

static const paging_state *afresh(void) {
    out.count = in.count = 0;
    memset(stays, 0, sizeof stays);
    trace_find_period(&recorded);
    return &state;
}

static uint64_t plan_latest(size_t room, bool may_time) {
    launch_request request = {recorded.launch_count, room, may_time};
    return plan_launch(afresh(), &request, &out, &in, stays);
}

static void launch_on(uint32_t site, uint32_t first, uint32_t end) {
    trace_add_launch(&recorded, site, 0);
    for (uint32_t page = first; page < end; page++)
        trace_add_use(&recorded, (page_use){page, 1});
}

static bool lists(const page_choice *choice, const uint32_t *numbers, size_t bytes) {
    return choice->count * sizeof *numbers == bytes && !memcmp(choice->numbers, numbers, bytes);
}

#define LISTS(choice, ...)                                                                         \
    lists(&(choice), (uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}))

/* Leaves a loop over all pages at its launch on page 0. */
static void start_loop(uint32_t pages, uint32_t on_host) {
    start(pages, on_host);
    use_in_steps(3, HEAVY, 0, pages);
    use_in_turn(HEAVY, 0, 1);
}

static void named_pages_come_in_and_take_free_room_first(void) {
    start(8, 3);
    use_in_turn(HEAVY, 3, 8);
    launch_on(HEAVY, 0, 2);
    plan_latest(2 * PAGE, true);
    CHECK(LISTS(in, 0, 1) && !out.count);
    CHECK(plan_latest(PAGE, true) == 0);
    CHECK(LISTS(in, 0, 1) && LISTS(out, 3)); /* with no period, the one that was used longest ago */
}

static void the_soonest_come_in_and_the_latest_go_out(void) {
    start_loop(22, 10);
    plan_latest(0, true);
    CHECK(LISTS(in, 0, 1, 2) && LISTS(out, 21, 20, 19)); /* a batch is a quarter of the room */
}

static void what_is_far_ahead_does_not_come_in_yet(void) {
    start_loop(58, 1);
    facts[20].on_host = true;
    plan_latest(10 * PAGE, true);
    CHECK(LISTS(in, 0));
}

static void empty_and_unchanged_pages_are_cheaper_victims(void) {
    start_loop(12, 1);
    facts[9].has_backup = true;
    plan_latest(0, true);
    CHECK(LISTS(out, 9));
    facts[9].is_written = true;
    plan_latest(0, true);
    CHECK(LISTS(out, 11));
    facts[9].is_written = false;
    facts[7].is_empty = true;
    plan_latest(0, true);
    CHECK(LISTS(out, 7));
    facts[7].is_empty = false;
    facts[1].is_empty = true; /* but it is needed next */
    plan_latest(0, true);
    CHECK(LISTS(out, 9));
}

static void a_victim_of_the_same_size_is_preferred_if_nearly_as_good(void) {
    start_loop(12, 1);
    facts[0].bytes = facts[10].bytes = facts[2].bytes = PAGE / 2;
    plan_latest(0, true);
    CHECK(LISTS(out, 10));
    facts[10].bytes = PAGE;
    plan_latest(0, true);
    CHECK(LISTS(out, 11));
}

static void a_small_page_is_a_dearer_victim_in_exchanges_alone(void) {
    start_loop(12, 1);
    facts[0].bytes = PAGE / 2;
    facts[11].bytes = PAGE / 4;
    plan_latest(0, true);
    CHECK(LISTS(out, 10));
    plan_move_out(afresh(), 1, SIZE_MAX, &out);
    CHECK(LISTS(out, 11));
}

/* A loop over all pages, in which the tensors take `pages[i]` pages at the launch on page i. It
 * ends at the launch on page 0. */
static void start_loop_with_tensors(const uint32_t *pages, uint32_t count, uint32_t on_host) {
    start(count, on_host);
    for (uint32_t i = 0; i <= 3 * count; i++) {
        trace_add_launch(&recorded, HEAVY, pages[i % count] * PAGE);
        trace_add_use(&recorded, (page_use){i % count, 1});
    }
}

static void at_a_short_peak_an_empty_page_goes_out_though_it_is_needed_soon(void) {
    uint32_t pages[40];
    for (uint32_t level = 20; level <= 40; level += 20) {
        for (uint32_t i = 0; i < 40; i++)
            pages[i] = i < 3 ? 40 : level;
        start_loop_with_tensors(pages, 40, 1);
        facts[3].is_empty = true;
        plan_latest(0, true);
        CHECK(LISTS(out, level < 40 ? 3 : 39));
    }
}

static void data_goes_out_early_only_as_far_as_the_tensors_will_grow(void) {
    uint32_t pages[40];
    for (uint32_t growth = 2; growth <= 4; growth++) {
        for (uint32_t i = 0; i < 40; i++)
            pages[i] = i == 30 ? 30 + growth : 30;
        start_loop_with_tensors(pages, 40, 6);
        for (uint32_t page = 0; page < 6; page++)
            facts[page].is_empty = facts[page].left_empty = true;
        plan_latest(0, true);
        CHECK(in.count == growth && out.count == growth);
    }
}

static void data_comes_in_early_only_for_empty_pages_while_the_tensors_shrink(void) {
    uint32_t pages[40];
    for (uint32_t i = 0; i < 40; i++)
        pages[i] = 40 - i;
    start_loop_with_tensors(pages, 40, 6);
    facts[38].is_empty = facts[39].is_empty = true;
    plan_latest(0, true);
    CHECK(LISTS(in, 0, 1) && LISTS(out, 39, 38));
}

static void with_no_period_data_comes_in_backwards_for_empty_pages(void) {
    start(20, 6);
    use_in_turn(HEAVY, 6, 20);
    use_in_turn(HEAVY, 0, 6);
    plan_latest(0, true);
    CHECK(!recorded.periods[OF_ALL_PAGES] && LISTS(in, 5));
    facts[6].is_empty = facts[7].is_empty = facts[8].is_empty = true;
    plan_latest(0, true);
    CHECK(LISTS(in, 5, 4, 3) && LISTS(out, 6, 7, 8));
    facts[5].is_empty = true; /* as in a forward pass */
    plan_latest(0, true);
    CHECK(LISTS(in, 5));
}

/* A loop over twelve pages, of which only the first is in host RAM. It ends at a launch on that. */
static void start_mixed_loop(uint32_t site_of_first, uint32_t site_of_second) {
    start(12, 1);
    for (int step = 0; step < 3; step++) {
        use_in_turn(site_of_first, 0, 1);
        use_in_turn(site_of_second, 1, 2);
        use_in_turn(HEAVY, 2, 12);
    }
    use_in_turn(site_of_first, 0, 1);
}

static void a_light_page_stays_unless_there_is_room(void) {
    start_mixed_loop(ONE_PASS, HEAVY);
    CHECK(plan_latest(0, true) >= 12 && stays[0] && !in.count && !out.count);
    plan_latest(PAGE, true);
    CHECK(LISTS(in, 0) && !out.count);
}

static void a_light_page_is_the_first_victim(void) {
    start_mixed_loop(HEAVY, ONE_PASS);
    plan_latest(0, true);
    CHECK(LISTS(in, 0) && LISTS(out, 1) && !stays[0]);
}

static void a_page_that_may_be_light_goes_out_to_be_timed(void) {
    for (uint32_t site = HEAVY; site <= UNTIMED; site++) {
        start(12, 1);
        for (int step = 0; step < 3; step++) {
            use_in_turn(HEAVY, 0, 8);
            use_in_turn(site, 8, 9);
            use_in_turn(HEAVY, 9, 12);
        }
        use_in_turn(HEAVY, 0, 1);
        plan_latest(0, true);
        CHECK(LISTS(out, site == UNTIMED ? 8 : 11));
    }
}

static void a_light_page_displaces_only_a_clearly_lighter_one(void) {
    start_mixed_loop(ONE_PASS, SPARSE);
    plan_latest(0, true);
    CHECK(LISTS(in, 0) && LISTS(out, 1));
    start_mixed_loop(ONE_PASS, PART_PASS);
    plan_latest(0, true);
    CHECK(LISTS(in, 0) && LISTS(out, 1));
    start_mixed_loop(ONE_PASS, NEAR_PASS);
    plan_latest(0, true);
    CHECK(!in.count && !out.count);
}

static void a_page_that_moves_with_no_copy_is_not_worth_one_pass(void) {
    start_mixed_loop(ONE_PASS, HEAVY);
    facts[0].left_empty = true;
    plan_latest(0, true);
    CHECK(LISTS(in, 0));
}

static void an_untimed_launch_runs_in_place_only_to_be_timed(void) {
    start_mixed_loop(UNTIMED, HEAVY);
    plan_latest(0, true);
    CHECK(!in.count);
    plan_latest(0, false);
    CHECK(LISTS(in, 0));
}

static void with_no_period_a_page_stays_until_it_is_used_often(void) {
    start(12, 1);
    use_in_turn(HEAVY, 1, 12);
    use_in_turn(ONE_PASS, 0, 1);
    plan_latest(0, true);
    CHECK(stays[0] && !in.count);
    launch_on(ONE_PASS, 0, 2);
    plan_latest(0, true);
    CHECK(!recorded.periods[OF_ALL_PAGES] && LISTS(in, 0));
}

static void a_new_tensors_pages_come_in_however_light(void) {
    start_mixed_loop(FREE, HEAVY);
    facts[0].is_empty = facts[0].is_vacant = true;
    facts[11].is_empty = facts[11].is_awaited = true; /* it is another new tensor's */
    afresh();
    in = (page_choice){1, {0}};
    plan_tensor(&state, 0, &out, &in);
    CHECK(LISTS(in, 0) && LISTS(out, 10));
}

static void what_the_launch_names_never_goes_out(void) {
    start(3, 1);
    facts[1].is_empty = true;
    launch_on(HEAVY, 0, 2);
    plan_latest(0, true);
    CHECK(LISTS(in, 0) && LISTS(out, 2));
}

static void a_launch_larger_than_the_gpu_fills_it_and_then_rests(void) {
    start(10, 6);
    launch_on(HEAVY, 0, 8);
    plan_latest(0, true);
    CHECK(LISTS(in, 0, 1) && LISTS(out, 8, 9));
    facts[0].on_host = facts[1].on_host = false;
    facts[8].on_host = facts[9].on_host = true;
    launch_on(HEAVY, 0, 8);
    plan_latest(0, true);
    CHECK(!in.count && !out.count);
}

static void moving_out_keeps_to_its_limits(void) {
    start_loop(12, 0);
    plan_move_out(afresh(), PAGE + 1, SIZE_MAX, &out);
    CHECK(LISTS(out, 0, 11));
    facts[5].bytes = PAGE / 2;
    plan_move_out(afresh(), 3 * PAGE, (2 * PAGE) - 1, &out);
    CHECK(LISTS(out, 0, 5));
    plan_move_out(afresh(), 0, SIZE_MAX, &out);
    CHECK(!out.count);
}

static void moving_in_keeps_to_its_limit(void) {
    start_loop(12, 12);
    plan_move_in(afresh(), (3 * PAGE) - 1, &in);
    CHECK(LISTS(in, 1, 2));
    facts[8].bytes = PAGE / 2;
    plan_move_in(afresh(), PAGE - 1, &in);
    CHECK(LISTS(in, 8));
}

static void no_choice_is_longer_than_a_batch(void) {
    start(MOST_PAGES, MOST_PAGES / 2);
    plan_move_out(afresh(), SIZE_MAX, SIZE_MAX, &out);
    CHECK(out.count == BATCH_PAGES);
    plan_move_in(afresh(), SIZE_MAX, &in);
    CHECK(in.count == BATCH_PAGES);
    launch_on(HEAVY, 0, MOST_PAGES / 2);
    plan_latest(0, true);
    CHECK(in.count == BATCH_PAGES && out.count == BATCH_PAGES);
    plan_latest(MOST_PAGES * PAGE, true);
    CHECK(in.count == BATCH_PAGES && !out.count);
}

/* Returns the bytes. A page that is listed twice is on the wrong side at its second turn. */
static size_t carry_out(const page_choice *choice, bool to_host) {
    size_t bytes = 0;
    for (size_t i = 0; i < choice->count; i++) {
        page_facts *moved = &facts[choice->numbers[i]];
        CHECK(moved->bytes && moved->on_host != to_host);
        moved->on_host = to_host;
        bytes += moved->bytes;
    }
    return bytes;
}

static page_facts random_facts(uint64_t *random) {
    uint32_t bits = random_below(random, 1U << 16);
    return (page_facts){.bytes = random_below(random, 5) * PAGE / 4,
                        .on_host = bits & 1,
                        .is_empty = !(bits & 6),
                        .has_backup = bits & 8,
                        .is_written = bits & 16,
                        .left_empty = !(bits & 96),
                        .came_empty = !(bits & 384),
                        .is_vacant = (bits & 7) == 1,
                        .is_awaited = !(bits & 518)};
}

static void check_plan(size_t room, bool may_time) {
    plan_latest(room, may_time);
    for (size_t i = 0; i < out.count; i++)
        CHECK(recorded.pages[out.numbers[i]].last_use != recorded.launch_count);
    for (size_t i = 0; i < in.count; i++)
        CHECK(facts[in.numbers[i]].on_host);
    room += carry_out(&out, true);
    CHECK(carry_out(&in, false) <= room);
}

static void no_plan_overfills_the_room_or_repeats_a_page(void) {
    enum { PAGES = 60, STEP = 40 };
    size_t exchanges[2] = {0};
    for (uint64_t seed = 1; seed <= 24; seed++) {
        uint64_t random = seed;
        start(PAGES, 0);
        for (uint32_t page = 0; page < PAGES; page++)
            facts[page] = random_facts(&random);
        for (uint32_t i = 0; i < 5 * STEP; i++) {
            uint64_t program = seed % 2 ? (seed * STEP) + (i % STEP) : random; /* half repeat */
            uint32_t first = random_below(&program, PAGES - 5);
            uint32_t site = random_below(&program, SITE_COUNT);
            launch_on(site, first, first + 1 + random_below(&program, 5));
            uint32_t changed = random_below(&random, PAGES);
            facts[changed] = random_facts(&random);
            size_t room = random_below(&random, 4) * PAGE / 4;
            check_plan(room, random_below(&random, 2));
            exchanges[recorded.periods[OF_ALL_PAGES] != 0] += out.count != 0;
        }
    }
    CHECK(exchanges[0] > 200 && exchanges[1] > 200);
}

int main(void) {
    RUN(named_pages_come_in_and_take_free_room_first);
    RUN(the_soonest_come_in_and_the_latest_go_out);
    RUN(what_is_far_ahead_does_not_come_in_yet);
    RUN(empty_and_unchanged_pages_are_cheaper_victims);
    RUN(a_victim_of_the_same_size_is_preferred_if_nearly_as_good);
    RUN(a_small_page_is_a_dearer_victim_in_exchanges_alone);
    RUN(at_a_short_peak_an_empty_page_goes_out_though_it_is_needed_soon);
    RUN(data_goes_out_early_only_as_far_as_the_tensors_will_grow);
    RUN(data_comes_in_early_only_for_empty_pages_while_the_tensors_shrink);
    RUN(with_no_period_data_comes_in_backwards_for_empty_pages);
    RUN(a_light_page_stays_unless_there_is_room);
    RUN(a_light_page_is_the_first_victim);
    RUN(a_page_that_may_be_light_goes_out_to_be_timed);
    RUN(a_light_page_displaces_only_a_clearly_lighter_one);
    RUN(a_page_that_moves_with_no_copy_is_not_worth_one_pass);
    RUN(an_untimed_launch_runs_in_place_only_to_be_timed);
    RUN(with_no_period_a_page_stays_until_it_is_used_often);
    RUN(a_new_tensors_pages_come_in_however_light);
    RUN(what_the_launch_names_never_goes_out);
    RUN(a_launch_larger_than_the_gpu_fills_it_and_then_rests);
    RUN(moving_out_keeps_to_its_limits);
    RUN(moving_in_keeps_to_its_limit);
    RUN(no_choice_is_longer_than_a_batch);
    RUN(no_plan_overfills_the_room_or_repeats_a_page);
    return 0;
}
