/* What a framework's reports tell of pages: where each tensor ends, and which pages hold nothing.
 */
#pragma once

#include "base/driver.h"

struct page;

/* Asks for reports. They begin with the framework's next allocation from the driver. `occupy` is
 * called for a new tensor that has vacant pages, and must leave none of them vacant. */
void tensors_follow(void (*occupy)(uint64_t address, size_t bytes));
/* Call it inside the gate, before each call that may touch memory. */
void tensors_note_work(void);
/* Call it before a graph is made or captured. It may use memory that the framework has taken back.
 */
void tensors_note_graph(void);

/* If so, a tensor can be handed out in a vacant page unseen. */
bool tensors_go_unreported(void);
/* Whether a page with no tensor in it can be taken to hold no data. */
bool tensors_tell_liveness(void);
/* Ask that first. The answer is certain only while the gate is closed and all work has ended. */
bool page_is_empty(const struct page *listed);

/* Marks a page as vacant if it has no tensor, and returns whether it has done so. These two need
 * the hold on contexts. */
bool page_try_vacate(struct page *listed);
void page_end_vacancy(struct page *listed);
bool page_is_vacant(const struct page *listed);

/* The rest only guide guesses. */
/* Whether it is empty only because nothing has yet been written to its new tensors. */
bool page_awaits_data(const struct page *listed);
bool page_has_tensors(const struct page *listed);
bool page_has_small_tensors(const struct page *listed);
/* Whether a large tensor has ever been freed in it. */
bool page_is_reused(const struct page *listed);
/* Where the tensor at an address in that page ends, or 0 if none is there. */
uint64_t tensor_end(const struct page *listed, uint64_t address);
/* What tensors take of a GPU's pages now. */
size_t tensors_bytes(int device);
/* The most that tensors have taken of a GPU's pages: ever, and since the last such call. */
size_t tensors_peak(int device);
size_t tensors_take_recent_peak(int device);
/* How much more they take now than at their lowest since that peak, or since it was forgotten. */
size_t tensors_above_trough(int device);
void tensors_forget_trough(int device);
