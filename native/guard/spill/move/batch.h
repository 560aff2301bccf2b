/* The pages that move together, with one drain. Only the files of a move share this header. */
#pragma once

#include "spill/move/hashing.h"
#include "spill/move/order.h"
#include "track/contexts.h"

/* What moves on one GPU use. Each part belongs to `owner`, and ends with it. */
typedef struct mover {
    const context *owner;
    void *in_stream, *copied_out; /* with these, pages come in while others go out */
    hasher hasher;
    size_t useful_backups_taken; /* in bytes, less what has since been spent on new frames */
} mover;

typedef struct transfer {
    uint64_t address,
        serial; /* by which the page is found, since it may end until the gate closes */
    frame_shape shape;
    /* The frame that the page is going to and, once it has moved, the one that it has left. */
    frame spare;
    bool has_hash; /* of a host frame in `spare` */
    page_hash hash;
    struct transfer *partner; /* with which it swaps frames, and so needs no spare */
    page *page;               /* while the gate is closed; NULL if it does not move */
    bool is_empty, needs_copy, has_moved;
} transfer;

typedef struct transfers {
    size_t count;
    transfer all[BATCH_PAGES];
} transfers;

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `each`
#define EACH_TRANSFER(each, list)                                                                  \
    for (transfer * (each) = (list).all; (each) < (list).all + (list).count; (each)++)

/* For a page that comes in. */
static inline bool transfer_awaits_frame(const transfer *planned) {
    return !planned->has_moved && !planned->partner && !planned->spare.handle;
}

typedef struct batch {
    const move_order *order;
    mover *mover;
    transfers out, in;
    size_t room; /* that new frames may take on the GPU */
    bool may_vacate;
    double reported_at;
    move_result result;
} batch;

/* Extends the deadline of those who wait for the move. */
void batch_report_progress(batch *moving);
/* How many more GPU frames of that shape are yet to be left than are awaited. */
int batch_surplus_frames(batch *moving, const frame_shape *shape);
/* Makes GPU frames for the pages that come in and can take over none, as far as there is room. */
void batch_make_gpu_frames(batch *moving);
/* The page, if it still exists and may leave that side. Needs the pages' lock. */
page *transfer_find(const transfer *planned, bool on_host);
