/* Copies pages to their new frames, and remaps them.
 *
 * Copies go through the frames' aliases, so that pages can be remapped while they run. That hides
 * most of the remapping, which takes nearly as long. A page's record names its new frame only once
 * its copy has been queued, and its old frame is reused only after that copy. So whichever step
 * fails, each record names a frame that has the page's data, and only the mapping can lag. */
#include "spill/move/exchange.h"

#include <string.h>

#include "clock.h"
#include "spill/memory/host.h"
#include "spill/memory/tensors.h"
#include "spill/move/remap.h"
#include "spill/move/waiting.h"

/* A page that has changed twice will mostly do so again, so it is seldom hashed. */
#define UNHASHED_FETCHES 7
#define FETCHES_AFTER_FILLING 2
/* Over a slow link all the copies could outlast the deadline, which only progress extends. */
#define BYTES_PER_WAIT (2048 * MIB)

static void *out_stream(const batch *moving) {
    return moving->mover->owner->copy_stream;
}

static void *in_stream(const batch *moving) {
    return moving->mover->in_stream ? moving->mover->in_stream : out_stream(moving);
}

static void find_pages(batch *moving) {
    bool knows_liveness = tensors_tell_liveness();
    pages_lock();
    EACH_TRANSFER(each, moving->out) {
        each->page = each->spare.handle || each->partner ? transfer_find(each, false) : NULL;
        each->is_empty = each->page && knows_liveness && page_is_empty(each->page);
        each->needs_copy = each->page && !each->is_empty;
    }
    EACH_TRANSFER(each, moving->in) {
        each->page = transfer_find(each, true);
        each->is_empty = each->page && knows_liveness && page_is_empty(each->page);
        each->needs_copy = each->page && !each->is_empty;
    }
    pages_unlock();
}

/* Hashes the GPU frames of the pages that need a copy and have `has_hash` set. It leaves that set
 * only where `hashes` has the result. */
static void hash_pages(batch *moving, transfers *list, page_hash *hashes) {
    hash_job jobs[BATCH_PAGES];
    size_t count = 0;
    EACH_TRANSFER(each, *list) {
        each->has_hash =
            each->has_hash && each->needs_copy && !frame_map_alias(&each->page->gpu, &each->shape);
        if (each->has_hash) jobs[count++] = (hash_job){each->page->gpu.alias, each->shape.bytes};
    }
    if (hash_all(&moving->mover->hasher, out_stream(moving), jobs, count, hashes)) return;
    EACH_TRANSFER(each, *list) each->has_hash = false;
}

static void skip_unchanged_pages(batch *moving) {
    page_hash hashes[BATCH_PAGES];
    hash_pages(moving, &moving->out, hashes);
    const page_hash *found = hashes;
    pages_lock();
    EACH_TRANSFER(each, moving->out) {
        if (!each->has_hash) continue;
        each->needs_copy = memcmp(found++, &each->hash, sizeof each->hash) != 0;
        bool changes_often = each->needs_copy && each->page->is_written;
        each->page->unhashed_fetches = changes_often ? UNHASHED_FETCHES : 0;
        each->page->is_written = each->needs_copy;
    }
    pages_unlock();
}

static int wait_for_copies(batch *moving) {
    int status = wait_for_stream(out_stream(moving));
    if (!status && moving->mover->in_stream) status = wait_for_stream(in_stream(moving));
    batch_report_progress(moving);
    return status;
}

static int queue_copy(batch *moving, transfer *next, void *stream) {
    frame *from = frame_of(next->page);
    int status = frame_map_alias(from, &next->shape);
    if (!status) status = frame_map_alias(&next->spare, &next->shape);
    size_t before = moving->result.copied;
    if (!status && before / BYTES_PER_WAIT != (before + next->shape.bytes) / BYTES_PER_WAIT)
        status = wait_for_copies(moving);
    if (!status)
        status = cu.MemcpyDtoDAsync(next->spare.alias, from->alias, next->shape.bytes, stream);
    if (!status) moving->result.copied += next->shape.bytes;
    return status;
}

/* Makes `spare` the page's frame, and the page's old frame the spare. */
static int move_page(batch *moving, transfer *next) {
    page *which = next->page;
    void *stream = which->on_host ? in_stream(moving) : out_stream(moving);
    int status = next->needs_copy ? queue_copy(moving, next, stream) : 0;
    if (status) return status;
    pages_lock();
    frame left = *frame_of(which);
    *frame_of(which) = (frame){0};
    which->on_host = !which->on_host;
    *frame_of(which) = next->spare;
    which->needs_remap = true;
    if (!which->on_host) page_end_vacancy(which);
    if (which->on_host && next->is_empty && moving->may_vacate) page_try_vacate(which);
    *(which->on_host ? &which->left_empty : &which->came_empty) = next->is_empty;
    /* It has come to be filled, and will be freed again. */
    if (next->is_empty && !which->on_host) which->unhashed_fetches = FETCHES_AFTER_FILLING;
    pages_unlock();
    next->spare = left;
    next->has_moved = true;
    int64_t bytes = (int64_t)next->shape.bytes;
    host_count_pages(device_of(which), which->on_host ? bytes : -bytes);
    *(which->on_host ? &moving->result.out : &moving->result.in) += next->shape.bytes;
    batch_report_progress(moving);
    return 0;
}

/* A frame that needs no copy is free at once, so a page that does need one gets it first. */
static transfer *victim_for(batch *moving, const transfer *incoming) {
    transfer *found = NULL;
    EACH_TRANSFER(each, moving->out) {
        if (!each->page || each->has_moved || !shapes_are_equal(&each->shape, &incoming->shape))
            continue;
        if (!each->needs_copy) return each;
        if (!found) found = each;
    }
    return found;
}

static int take_victims_frame(batch *moving, transfer *incoming) {
    transfer *victim = victim_for(moving, incoming);
    int status = victim ? move_page(moving, victim) : 0;
    if (!victim || status) return status;
    const mover *own = moving->mover;
    if (victim->needs_copy && incoming->needs_copy && own->in_stream) {
        status = cu.EventRecord(own->copied_out, out_stream(moving));
        if (!status) status = cu.StreamWaitEvent(own->in_stream, own->copied_out, 0);
        if (status) return status;
    }
    incoming->spare = victim->spare;
    victim->spare = (frame){0};
    return 0;
}

/* The page that has data moves first, since only its copy can fail. */
static int swap(batch *moving, transfer *coming, transfer *leaving) {
    transfer *first = coming->needs_copy ? coming : leaving;
    int status = first->needs_copy ? frame_map_alias(&coming->page->host, &coming->shape) : 0;
    if (!status && first->needs_copy)
        status = frame_map_alias(&leaving->page->gpu, &leaving->shape);
    if (status) return status;
    coming->spare = leaving->page->gpu;
    leaving->spare = coming->page->host;
    status = move_page(moving, first);
    if (!status) move_page(moving, first->partner);
    coming->spare = leaving->spare = (frame){0};
    return status;
}

/* A pair that turns out to have data on both sides stays where it is. */
static int swap_pairs(batch *moving) {
    int status = 0;
    EACH_TRANSFER(each, moving->in) {
        transfer *other = each->partner;
        if (!other || each->has_moved) continue;
        if (!status && each->page && other->page && !(each->needs_copy && other->needs_copy))
            status = swap(moving, each, other);
        if (!each->has_moved) each->page = other->page = NULL;
    }
    return status;
}

static int move_in(batch *moving, bool with_copies) {
    int status = 0;
    EACH_TRANSFER(each, moving->in) {
        if (status || !each->page || each->has_moved || each->needs_copy != with_copies) continue;
        if (!each->spare.handle) status = take_victims_frame(moving, each);
        if (!status && each->spare.handle) status = move_page(moving, each);
    }
    return status;
}

static bool any_lacks_a_frame(batch *moving) {
    EACH_TRANSFER(each, moving->in) {
        if (each->page && transfer_awaits_frame(each) &&
            batch_surplus_frames(moving, &each->shape) < 0)
            return true;
    }
    return false;
}

/* Frames that need no copy can be released at once, to make those of other shapes. That comes
 * before any copy is queued, since the driver would wait for it. */
static void reshape_frames(batch *moving) {
    EACH_TRANSFER(each, moving->out) {
        if (!each->page || each->has_moved || each->needs_copy || each->partner ||
            batch_surplus_frames(moving, &each->shape) <= 0 || move_page(moving, each))
            continue;
        cu.MemUnmap(each->address, each->shape.bytes);
        frame_release(&each->spare, &each->shape, false);
        moving->room += each->shape.bytes;
    }
    batch_make_gpu_frames(moving);
}

static int move_all(batch *moving) {
    if (any_lacks_a_frame(moving)) reshape_frames(moving);
    int status = swap_pairs(moving);
    if (!status) status = move_in(moving, true);
    if (!status) status = move_in(moving, false);
    EACH_TRANSFER(each, moving->out) {
        if (!status && each->page && !each->has_moved) status = move_page(moving, each);
    }
    return status;
}

/* Mapping host frames takes longest, and is slowed least by the copies, so it comes first. */
static int run_round(batch *moving) {
    int status = move_all(moving);
    if (moving->order->is_for_turn)
        unmap_list(&moving->out);
    else
        remap_list(moving, &moving->out);
    remap_list(moving, &moving->in);
    int waited = wait_for_copies(moving);
    EACH_TRANSFER(each, moving->out) {
        if (!each->has_moved || !each->spare.handle) continue;
        frame_release(&each->spare, &each->shape, false);
        moving->room += each->shape.bytes;
    }
    return status ? status : waited;
}

static void keep_backups(batch *moving) {
    bool can_hash = hasher_prepare(&moving->mover->hasher, out_stream(moving));
    EACH_TRANSFER(each, moving->in) {
        each->has_hash =
            can_hash && each->has_moved && !each->partner && !each->page->unhashed_fetches;
    }
    page_hash hashes[BATCH_PAGES];
    hash_pages(moving, &moving->in, hashes);
    const page_hash *found = hashes;
    pages_lock();
    EACH_TRANSFER(each, moving->in) {
        if (!each->has_moved) continue;
        page *owner = each->page;
        owner->host = each->spare;
        owner->has_hash = each->has_hash;
        if (each->has_hash) owner->hash = *found++;
        if (owner->unhashed_fetches) owner->unhashed_fetches--;
        each->spare = (frame){0};
    }
    pages_unlock();
}

int exchange(batch *moving) {
    find_pages(moving);
    skip_unchanged_pages(moving);
    double began = now();
    int status = run_round(moving);
    /* Pages for which no frame had the right shape get new ones, in the room that others left. */
    if (!status && moving->result.out && any_lacks_a_frame(moving)) status = run_round(moving);
    moving->result.seconds = now() - began;
    if (!status && (moving->order->is_paging || (moving->order->is_for_turn && moving->in.count)))
        keep_backups(moving);
    return status;
}
