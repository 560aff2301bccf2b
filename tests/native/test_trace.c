/* The period that a trace finds in its launches, and the uses that are foretold from it. */
#include <math.h>
#include <stdlib.h>

#include "planning.h"
#include "spill/plan/forecast.h"
#include "support.h"

enum { STEP = 300 };

static uint64_t period_now(void) {
    trace_find_period(&recorded);
    return recorded.periods[OF_ALL_PAGES];
}

static void finds_the_period_early_in_the_second_step(void) {
    start_trace(STEP);
    use_in_turn(FREE, 0, STEP);
    CHECK(period_now() == 0);
    use_in_turn(FREE, 0, 10);
    CHECK(period_now() == STEP);
}

/* As a layer's launches recur within a step, on the same scratch tensors. */
static void prefers_the_step_to_a_shorter_echo(void) {
    start_trace(STEP);
    for (int step = 0; step < 3; step++)
        for (uint32_t layer = 10; layer < 40; layer++) {
            use_in_turn(FREE, layer, layer + 1);
            use_in_turn(FREE, 0, 9);
        }
    CHECK(period_now() == STEP);
}

static void goes_back_to_the_step_after_each_evaluation(void) {
    start_trace(2 * STEP);
    for (uint64_t epoch = 0; epoch < 3; epoch++) {
        use_in_steps(1, FREE, 0, STEP);
        CHECK(period_now() == (epoch ? 2 * STEP : 0));
        use_in_steps(3, FREE, 0, STEP);
        CHECK(period_now() == STEP);
        use_in_turn(FREE, STEP, 2 * STEP);
        CHECK(period_now() == (epoch ? 5 * STEP : 0));
    }
}

static void finds_it_with_a_fifth_of_the_keys_changed(void) {
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t random = seed;
        start_trace(10 * STEP);
        for (uint32_t i = 0; i < 3 * STEP; i++) {
            uint32_t page = random_below(&random, 5) ? i % STEP : STEP + i;
            use_in_turn(FREE, page, page + 1);
        }
        CHECK(period_now() == STEP);
    }
}

static void ignores_pages_that_are_no_keys(void) {
    start_trace(10 * STEP);
    note_pages(STEP, 10 * STEP, PAGE_HAS_SMALL_TENSORS);
    for (uint32_t i = 0; i < 2 * STEP; i++) {
        use_in_turn(FREE, i % STEP, (i % STEP) + 1);
        trace_add_use(&recorded, (page_use){STEP + i, 1});
    }
    CHECK(period_now() == STEP);
}

static void add_wide_steps(uint32_t steps, uint32_t length, uint32_t width) {
    for (uint32_t i = 0; i < steps * length; i++) {
        trace_add_launch(&recorded, FREE, 0);
        for (uint32_t page = 0; page < width; page++)
            trace_add_use(&recorded, (page_use){(i % length) + page, 1});
    }
}

static void finds_it_after_the_launches_wrap(void) {
    start_trace(STEP);
    add_wide_steps(TRACE_LAUNCHES / 100, 100, 1);
    CHECK(period_now() == 100);
    add_wide_steps(2, STEP, 1);
    CHECK(recorded.launch_count > TRACE_LAUNCHES && period_now() == STEP);
}

static void finds_it_after_the_uses_wrap_unless_they_are_lost(void) {
    enum { WIDTH = 1024, LAUNCHES_KEPT = TRACE_USES / WIDTH };
    start_trace(STEP + WIDTH);
    add_wide_steps(3, 100, WIDTH);
    CHECK(recorded.use_count > TRACE_USES && period_now() == 100);
    start_trace(STEP + WIDTH);
    add_wide_steps(2, LAUNCHES_KEPT + 1, WIDTH);
    CHECK(period_now() == 0);
}

static void finds_none_in_random_launches(void) {
    uint64_t random = 1;
    start_trace(STEP);
    use_in_steps(3, FREE, 0, STEP);
    CHECK(period_now() == STEP);
    for (int i = 0; i < 2000; i++) {
        uint32_t page = random_below(&random, STEP);
        use_in_turn(FREE, page, page + 1);
        CHECK(period_now() == 0 || i < 256); /* the old period is trusted for a while */
    }
}

static outlook outlook_of(uint32_t page) {
    outlook *all = calloc(recorded.page_count, sizeof *all);
    CHECK(all);
    trace_find_period(&recorded);
    forecast(&recorded, site_costs, all);
    outlook found = all[page];
    free(all);
    return found;
}

static void foretells_the_next_use_from_the_last_period(void) {
    start_trace(STEP);
    use_in_steps(3, HEAVY, 0, 100);
    use_in_turn(HEAVY, 0, 40);
    for (uint32_t page = 0; page < 100; page++) {
        outlook ahead = outlook_of(page);
        CHECK(ahead.is_foretold && !ahead.is_unused);
        CHECK(ahead.next == (page < 40 ? page + 61 : page - 39));
    }
}

static void adds_up_what_a_period_costs_in_place(void) {
    start_trace(STEP);
    for (int step = 0; step < 3; step++) {
        use_in_turn(ONE_PASS, 0, 20);
        trace_add_launch(&recorded, HEAVY, 0);
        trace_add_use(&recorded, (page_use){0, 0.5F});
        trace_add_use(&recorded, (page_use){0, 0.5F}); /* a second pointer is no new use */
        use_in_turn(UNTIMED, 0, 1);
    }
    outlook ahead = outlook_of(0);
    double expected = (double)site_costs[ONE_PASS] + ((double)site_costs[HEAVY] / 2);
    CHECK(fabs(ahead.in_place - expected) < expected / 1000 && ahead.untimed == 1);
}

static void tells_an_unused_page_from_a_new_one(void) {
    start_trace(STEP);
    use_in_steps(3, HEAVY, 0, 100);
    CHECK(outlook_of(100).is_unused);
    CHECK(trace_note_page(&recorded, 5, UINT64_MAX, PAGE_IS_REUSED));
    outlook reborn = outlook_of(5);
    CHECK(!reborn.is_unused && !reborn.is_foretold && reborn.untimed && reborn.in_place == 0);
}

static void expects_what_has_changed_its_place_sooner(void) {
    start_trace(STEP);
    use_in_steps(3, HEAVY, 0, 100);
    use_in_turn(HEAVY, 0, 50);
    use_in_turn(HEAVY, 200, 201);
    use_in_turn(HEAVY, 51, 60);
    CHECK(outlook_of(200).next == 10 && !outlook_of(200).is_foretold);
    CHECK(outlook_of(51).next == 92);
}

enum { LAYERS = 40, LAUNCHES_IN_LAYER = 10 };

/* Each layer names its own weights once. Its temporaries are those of the other layers, but in
 * other pages in each step. The last step ends after `layers`. */
static void run_with_changing_shapes(uint32_t layers) {
    start_trace(10 * STEP);
    note_pages(0, LAYERS, PAGE_IS_LASTING);
    for (uint32_t layer = 0; layer < (3 * LAYERS) + layers; layer++) {
        uint32_t first = LAYERS + (layer / LAYERS * LAUNCHES_IN_LAYER);
        use_in_turn(HEAVY, first, first + LAUNCHES_IN_LAYER);
        trace_add_use(&recorded, (page_use){layer % LAYERS, 1});
    }
}

static void with_changing_shapes_foretells_the_weights_alone(void) {
    run_with_changing_shapes(30);
    CHECK(period_now() == 0); /* and not one layer */
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        outlook ahead = outlook_of(layer);
        uint64_t layers_ahead = layer < 30 ? layer + 11 : layer - 29;
        CHECK(ahead.is_foretold && ahead.next == layers_ahead * LAUNCHES_IN_LAYER);
    }
    CHECK(!outlook_of(LAYERS).period);
}

static void a_workspace_gives_the_lasting_pages_no_period(void) {
    for (uint32_t layer = 60; layer <= 70; layer += 10) {
        start_trace(10 * STEP);
        note_pages(0, 2, PAGE_IS_LASTING);
        use_in_turn(HEAVY, 1, 2);
        for (uint32_t first = 2; first < 2000; first += layer - 1) {
            use_in_turn(HEAVY, 0, 1);
            use_in_turn(HEAVY, first, first + layer - 1);
        }
        /* If it is used seldom enough, the period is still not for the pages that it leaves out. */
        CHECK(outlook_of(0).period == (layer == 70 ? 70 : 0) && !outlook_of(1).period);
    }
}

static void a_model_that_is_made_afresh_has_its_own_period(void) {
    run_with_changing_shapes(0);
    CHECK(outlook_of(0).is_foretold);
    for (uint32_t page = 0; page < LAYERS; page++)
        CHECK(trace_note_page(&recorded, page, STEP * 10 + page + 1, PAGE_IS_LASTING));
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        use_in_turn(HEAVY, STEP, STEP + LAUNCHES_IN_LAYER);
        trace_add_use(&recorded, (page_use){layer, 1});
    }
    CHECK(!outlook_of(0).is_foretold && !recorded.periods[OF_LASTING_PAGES]);
}

/* As when an allocator has one tensor take turns between two places. */
static void prefers_the_step_to_a_multiple_that_is_only_a_little_better(void) {
    start_trace(STEP);
    note_pages(0, 90, PAGE_IS_LASTING);
    for (uint32_t step = 0; step < 10; step++) {
        use_in_turn(FREE, 100 + (step % 2 * 10), 110 + (step % 2 * 10));
        use_in_turn(FREE, 0, 90);
    }
    CHECK(period_now() == 100);
}

/* Uses page 0, and then `count` - 1 pages that are never used again. */
static void use_once_in(uint32_t count, uint32_t *fresh) {
    use_in_turn(HEAVY, 0, 1);
    use_in_turn(HEAVY, *fresh, *fresh + count - 1);
    *fresh += count - 1;
}

static void with_no_period_foretells_only_steady_pages(void) {
    uint32_t fresh = 1;
    start_trace(10 * STEP);
    use_once_in(110, &fresh);
    use_once_in(100, &fresh);
    use_once_in(30, &fresh);
    CHECK(period_now() == 0 && outlook_of(0).is_foretold && outlook_of(0).next == 71);
    CHECK(!outlook_of(fresh - 7).is_foretold && outlook_of(fresh - 7).next == 7);
    use_in_turn(HEAVY, fresh, fresh + 50);
    fresh += 50;
    CHECK(!outlook_of(0).is_foretold && outlook_of(0).next == 80); /* never sooner than its age */
    use_in_turn(HEAVY, fresh, fresh + 100);
    fresh += 100;
    use_once_in(30, &fresh);
    CHECK(!outlook_of(0).is_foretold && outlook_of(0).next == 30);
}

int main(void) {
    RUN(finds_the_period_early_in_the_second_step);
    RUN(prefers_the_step_to_a_shorter_echo);
    RUN(goes_back_to_the_step_after_each_evaluation);
    RUN(finds_it_with_a_fifth_of_the_keys_changed);
    RUN(ignores_pages_that_are_no_keys);
    RUN(finds_it_after_the_launches_wrap);
    RUN(finds_it_after_the_uses_wrap_unless_they_are_lost);
    RUN(finds_none_in_random_launches);
    RUN(foretells_the_next_use_from_the_last_period);
    RUN(adds_up_what_a_period_costs_in_place);
    RUN(tells_an_unused_page_from_a_new_one);
    RUN(expects_what_has_changed_its_place_sooner);
    RUN(with_changing_shapes_foretells_the_weights_alone);
    RUN(a_workspace_gives_the_lasting_pages_no_period);
    RUN(a_model_that_is_made_afresh_has_its_own_period);
    RUN(prefers_the_step_to_a_multiple_that_is_only_a_little_better);
    RUN(with_no_period_foretells_only_steady_pages);
    return 0;
}
