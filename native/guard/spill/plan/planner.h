/* Chooses which pages move. These functions read no clock and call nothing, so tests can drive
 * them.
 */
#pragma once

#include "spill/move/order.h"
#include "spill/plan/facts.h"

/* For a launch that names pages in host RAM. It sets `stays` for each page that is better left
 * there, and returns for how many launches that holds. */
uint64_t plan_launch(const paging_state *state, const launch_request *launch, page_choice *out,
                     page_choice *in, bool *stays);
/* The same for a new tensor with vacant pages, which are those that `in` has at first. */
void plan_tensor(const paging_state *state, size_t room, page_choice *out, page_choice *in);
/* Chooses at least `bytes` of the pages that will be missed least, but no more than `limit`. */
void plan_move_out(const paging_state *state, size_t bytes, size_t limit, page_choice *out);
/* The same of those that are cheapest to move. All come back before the next launch, so it does not
 * matter when each is needed. */
void plan_move_out_for_turn(const paging_state *state, size_t bytes, size_t limit,
                            page_choice *out);
/* Chooses at most `bytes` of the pages that are missed most. */
void plan_move_in(const paging_state *state, size_t bytes, page_choice *in);
