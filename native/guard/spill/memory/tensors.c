/* Counts the bytes of tensors in each page. A report comes with the framework's allocator locked,
 * so no page of that allocator ends under it, and no two reports name a page at once.
 *
 * An extension often launches a kernel on a temporary that it has already freed. That works for as
 * long as its thread allocates nothing more. So a tensor is dead only once the thread that freed it
 * has queued work, and allocated after that. */
#include "spill/memory/tensors.h"

#include <pthread.h>

#include "frameworks/torch/reports.h"
#include "spill/memory/pages.h"

/* Tensors up to this size are not counted, and their pages never count as empty. They are the ones
 * whose kernels are so short that counting would show. */
#define SMALL_BYTES MIB

/* No two large tensors start in the same MiB. A collision in the table loses only a hint. */
#define EXTENTS ((size_t)1 << 18)
#define LONGEST_SEARCH 32768
static struct extent {
    _Atomic uint64_t start, end;
} extents[EXTENTS];

/* Each thread that frees large tensors has a slot. The last is for any beyond that many, and its
 * tensors never die. */
enum { SLOTS = 64, SHARED_SLOT = SLOTS - 1 };
static _Atomic uint64_t slots_taken, dead_up_to[SLOTS];
static pthread_key_t thread_key;
static _Thread_local struct {
    _Atomic uint64_t *dead_up_to; /* of its slot */
    uint64_t frees_before_work;
} this_thread;

static _Atomic uint64_t frees, work = 1;
static atomic_bool has_graphs;
static void (*occupy_vacant_pages)(uint64_t address, size_t bytes);
static struct {
    _Atomic int64_t bytes, peak, recent_peak, trough;
} totals[MAX_DEVICES];

#define RELAXED(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define SET_RELAXED(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

static void give_up_slot(void *mark) {
    _Atomic uint64_t *own = mark;
    this_thread.dead_up_to = NULL;
    *own = UINT64_MAX;
    slots_taken &= ~((uint64_t)1 << (own - dead_up_to));
}

static uint64_t own_slot_bit(void) {
    for (int slot = 0; !this_thread.dead_up_to && slot < SHARED_SLOT; slot++) {
        uint64_t bit = (uint64_t)1 << slot;
        if ((slots_taken & bit) || (atomic_fetch_or(&slots_taken, bit) & bit)) continue;
        dead_up_to[slot] = this_thread.frees_before_work = frees;
        this_thread.dead_up_to = &dead_up_to[slot];
        pthread_setspecific(thread_key, &dead_up_to[slot]);
    }
    return (uint64_t)1 << (this_thread.dead_up_to ? this_thread.dead_up_to - dead_up_to
                                                  : SHARED_SLOT);
}

/* The threads that may yet use a tensor which they have freed in the page. */
static uint64_t late_users(const page_tensors *of) {
    uint64_t late = 0;
    for (uint64_t left = of->freed_by; left; left &= left - 1) {
        int slot = __builtin_ctzll(left);
        if (dead_up_to[slot] < of->freed_at) late |= (uint64_t)1 << slot;
    }
    return late;
}

static bool has_no_tensor(const page_tensors *of) {
    return !of->large_bytes && !late_users(of);
}

static void count_handed_out(page *listed, int64_t bytes) {
    page_tensors *of = &listed->tensors;
    if (has_no_tensor(of)) of->empty_at = work;
    of->large_bytes += bytes;
    /* Otherwise a thread that frees tensors and never works would keep the page alive for good. */
    if ((size_t)bytes == listed->shape.bytes) of->freed_by = 0;
    of->has_large = true;
}

/* Another thread may be reading, so the tensor's bytes are taken off last. */
static void count_taken_back(page *listed, int64_t bytes, uint64_t slot_bit, uint64_t number) {
    page_tensors *of = &listed->tensors;
    of->freed_by = late_users(of) | slot_bit;
    of->freed_at = number;
    of->large_bytes -= bytes;
}

static void add_to_totals(int device, int64_t bytes) {
    int64_t total = totals[device].bytes += bytes;
    bool is_peak = total > RELAXED(totals[device].peak);
    if (is_peak) SET_RELAXED(totals[device].peak, total);
    if (is_peak || total < RELAXED(totals[device].trough))
        SET_RELAXED(totals[device].trough, total);
    if (total > RELAXED(totals[device].recent_peak)) SET_RELAXED(totals[device].recent_peak, total);
}

static struct extent *extent_for(uint64_t address) {
    return &extents[address / SMALL_BYTES % EXTENTS];
}

/* These two return whether a page is vacant. They count the tensor and then look, and a move does
 * the reverse. So one of the two sees the other. */
static bool count_large(uint64_t address, uint64_t end, bool is_new) {
    bool any_is_vacant = false;
    SET_RELAXED(extent_for(address)->start, is_new ? address : 0);
    SET_RELAXED(extent_for(address)->end, end);
    uint64_t slot_bit = is_new ? 0 : own_slot_bit();
    uint64_t number = is_new ? 0 : ++frees;
    /* With expandable segments, a tensor can have pages that are the driver's own. */
    for (uint64_t at = address, next = 0; at < end; at = next) {
        page *each = page_at(at);
        next = each ? page_end(each) : (at / PAGE_UNIT + 1) * PAGE_UNIT;
        if (!each || !each->tensors.is_followed) continue;
        int64_t part = (int64_t)((next < end ? next : end) - at);
        if (is_new)
            count_handed_out(each, part);
        else
            count_taken_back(each, part, slot_bit, number);
        add_to_totals(device_of(each), is_new ? part : -part);
        any_is_vacant |= each->tensors.is_vacant;
    }
    return any_is_vacant;
}

static bool mark_small(uint64_t address) {
    page *found = page_at(address);
    if (found && !found->tensors.has_small) found->tensors.has_small = true;
    return found && found->tensors.is_vacant;
}

static void on_report(uint64_t address, int64_t change) {
    uint64_t bytes = change < 0 ? -(uint64_t)change : (uint64_t)change;
    if (change > 0 && this_thread.dead_up_to)
        atomic_store_explicit(this_thread.dead_up_to, this_thread.frees_before_work,
                              memory_order_release);
    bool any_is_vacant = false;
    if (bytes > SMALL_BYTES) {
        any_is_vacant = count_large(address, address + bytes, change > 0);
    } else if (change > 0) {
        any_is_vacant = mark_small(address);
        any_is_vacant |= mark_small(address + bytes - 1);
    }
    if (any_is_vacant && change > 0) occupy_vacant_pages(address, bytes);
}

void tensors_follow(void (*occupy)(uint64_t address, size_t bytes)) {
    occupy_vacant_pages = occupy;
    static const tensor_listener listener = {.begins = pages_follow_tensors, .report = on_report};
    if (!pthread_key_create(&thread_key, give_up_slot)) torch_report_tensors_to(&listener);
}

void tensors_note_work(void) {
    atomic_fetch_add_explicit(&work, 1, memory_order_relaxed);
    this_thread.frees_before_work = RELAXED(frees);
}

void tensors_note_graph(void) {
    has_graphs = true;
}

bool tensors_go_unreported(void) {
    return torch_reports_have_stopped();
}

/* The delay cannot cover every use after a free, and a mere borrower has not agreed to that. */
bool tensors_tell_liveness(void) {
    return setting("spill") > 0 && !has_graphs && torch_reports_all_tensors();
}

/* A tensor that was handed out in an empty page has no data until some work is queued. */
bool page_is_empty(const page *listed) {
    const page_tensors *of = &listed->tensors;
    return of->has_large && !of->has_small && (has_no_tensor(of) || of->empty_at == work);
}

/* A capture notes its graph and then looks for vacant pages, so this too looks last. */
bool page_try_vacate(page *listed) {
    page_tensors *of = &listed->tensors;
    of->is_vacant = true;
    if (!of->has_large || of->has_small || !has_no_tensor(of) || has_graphs) of->is_vacant = false;
    return of->is_vacant;
}

void page_end_vacancy(page *listed) {
    listed->tensors.is_vacant = false;
}

bool page_is_vacant(const page *listed) {
    return listed->tensors.is_vacant;
}

bool page_awaits_data(const page *listed) {
    return listed->tensors.large_bytes && page_is_empty(listed);
}

bool page_has_tensors(const page *listed) {
    return listed->tensors.has_large || listed->tensors.has_small;
}

bool page_has_small_tensors(const page *listed) {
    return listed->tensors.has_small;
}

bool page_is_reused(const page *listed) {
    return listed->tensors.freed_at;
}

uint64_t tensor_end(const page *listed, uint64_t address) {
    if (listed->tensors.has_small) return page_end(listed);
    for (uint64_t back = 0; listed->tensors.large_bytes && back < LONGEST_SEARCH; back++) {
        uint64_t at = address - (back * SMALL_BYTES);
        uint64_t start = RELAXED(extent_for(at)->start);
        uint64_t end = RELAXED(extent_for(at)->end);
        if (start / SMALL_BYTES == at / SMALL_BYTES && start <= address)
            return address < end ? end : 0;
    }
    return 0;
}

size_t tensors_bytes(int device) {
    int64_t bytes = totals[device].bytes;
    return bytes > 0 ? (size_t)bytes : 0;
}

size_t tensors_peak(int device) {
    return (size_t)totals[device].peak;
}

size_t tensors_take_recent_peak(int device) {
    int64_t peak = atomic_exchange(&totals[device].recent_peak, totals[device].bytes);
    return peak > 0 ? (size_t)peak : 0;
}

size_t tensors_above_trough(int device) {
    int64_t bytes = totals[device].bytes - totals[device].trough;
    return bytes > 0 ? (size_t)bytes : 0;
}

void tensors_forget_trough(int device) {
    totals[device].trough = totals[device].bytes;
}
