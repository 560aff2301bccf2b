/* Records each launch, and exchanges pages if it names some that are in host RAM.
 *
 * Every page is mapped whenever work runs. So a launch that goes ahead with pages in host RAM, for
 * whatever reason, is only slow. */
#include "spill/plan/pager.h"

#include <errno.h>
#include <sys/param.h>

#include "clock.h"
#include "spill/memory/tensors.h"
#include "spill/move/gate.h"
#include "spill/move/occupy.h"
#include "spill/move/pause.h"
#include "spill/plan/gpu_state.h"
#include "spill/plan/moves.h"
#include "spill/plan/operands.h"
#include "spill/plan/turns.h"
#include "track/callers.h"
#include "track/captures.h"

/* After this many launches with no graph among them, the trace shows what the program uses. */
#define LAUNCHES_AFTER_GRAPH 2048
#define MOST_USES_OF_A_LAUNCH 8192
/* A smaller exchange is mostly overhead, and says little of the link. */
#define SMALLEST_TIMED_COPY (32 * MIB)
/* The bytes that all earlier exchanges count for. If a few small ones could sway the cost of a
 * copy, pages would keep changing between staying in host RAM and moving. */
#define EARLIER_COPIES (2048.0 * MIB)
/* No earlier plan is trusted with a launch that takes this many times as long as a copy. */
#define COSTLY 2
/* For new code and page tables. */
#define KEPT_FREE (CUDARETRY_ROOM_FOR_CODE + (int64_t)(20 * MIB))

static atomic_int blind_launches;
static atomic_bool cannot_read_launches;

typedef struct paged_launch {
    gpu_state *gpu;
    launch_request request;
    timed_launch named;
    bool wants_plan;
} paged_launch;

void pager_note_graph_launch(void) {
    atomic_store_explicit(&blind_launches, LAUNCHES_AFTER_GRAPH, memory_order_relaxed);
}

void pager_note_launch(void) {
    int left = atomic_load_explicit(&blind_launches, memory_order_relaxed);
    if (left) atomic_store_explicit(&blind_launches, left - 1, memory_order_relaxed);
}

bool pager_is_blind(void) {
    return blind_launches || cannot_read_launches;
}

static const page *page_below(uint64_t address, uint64_t end) {
    return address < end ? page_at(address) : NULL;
}

static void record_operand(gpu_state *gpu, uint64_t start, uint64_t end) {
    trace *of = &gpu->trace;
    uint64_t first_use = trace_launch(of, of->launch_count)->first_use;
    for (const page *each = NULL; (each = page_below(start, end)); start = page_end(each)) {
        if (device_of(each) != gpu->device || of->use_count >= first_use + MOST_USES_OF_A_LAUNCH)
            return;
        float share = (float)(MIN(end, page_end(each)) - start) / (float)each->shape.bytes;
        trace_add_use(of, (page_use){each->number, share});
    }
}

/* Returns false if the launch names nothing on a GPU that is paging. */
static bool record(const call *launch, const pointers *found, paged_launch *paged) {
    uint64_t ends[MOST_POINTERS];
    size_t bytes = 0;
    device_set paging = paging_devices; /* read once, or a page could be used and not noted */
    for (size_t i = 0; i < found->count; i++)
        note_pointer(found->all[i]);
    for (size_t i = 0; i < found->count; i++) {
        uint64_t at = found->all[i];
        ends[i] = operand_end(at);
        bytes += ends[i] - at;
        for (const page *each = NULL; (each = page_below(at, ends[i])); at = page_end(each)) {
            if (!(paging & only_device(device_of(each)))) continue;
            if (!paged->gpu) paged->gpu = gpu_state_of(device_of(each));
            if (!paged->gpu || !gpu_state_note_page(paged->gpu, each)) return false;
        }
    }
    gpu_state *gpu = paged->gpu;
    if (!gpu) return false;
    paged->named.site = timings_site(&gpu->timings, launch, bytes);
    paged->request.number =
        trace_add_launch(&gpu->trace, paged->named.site, tensors_bytes(gpu->device));
    for (size_t i = 0; i < found->count; i++)
        record_operand(gpu, found->all[i], ends[i]);
    return true;
}

/* Other threads can make many launches while this one waits for its turn to move. */
static bool is_still_traced(const paged_launch *paged) {
    const trace *of = &paged->gpu->trace;
    return paged->request.number + TRACE_LAUNCHES > of->launch_count + 1 &&
           trace_launch(of, paged->request.number)->first_use + TRACE_USES > of->use_count;
}

/* Adds up where the launch's memory is, and whether all that is in host RAM was meant to stay. */
static void locate(paged_launch *paged) {
    const gpu_state *gpu = paged->gpu;
    paged->named.host_bytes = 0;
    paged->wants_plan = false;
    if (!is_still_traced(paged)) return;
    EACH_USE(use, &gpu->trace, paged->request.number) {
        const page *named = page_numbered(use->page);
        if (!named) continue;
        size_t bytes = (size_t)(use->share * (float)named->shape.bytes);
        if (named->on_host) paged->named.host_bytes += bytes;
        bool stays = use->page < gpu->fact_count && gpu->stays[use->page] &&
                     paged->request.number < gpu->stays_until;
        paged->wants_plan |= named->on_host && page_can_move(named) && !stays;
    }
}

/* Nothing is filled that a neighbour may be counting on. */
static size_t room_to_fill(gpu_state *gpu) {
    int64_t spare = free_memory() - KEPT_FREE;
    gpu->left_free = MIN(gpu->left_free, (size_t)MAX(spare, 0));
    return gpu->left_free;
}

static size_t choose(void *data, page_choice *out, page_choice *in) {
    paged_launch *paged = data;
    gpu_state *gpu = paged->gpu;
    paging_state state;
    if (!is_still_traced(paged) || !gpu_state_read(gpu, &state)) return 0;
    paged->request.room = room_to_fill(gpu);
    gpu->stays_until =
        gpu->trace.launch_count + plan_launch(&state, &paged->request, out, in, gpu->stays);
    return gpu->left_free;
}

static void note_exchange(gpu_state *gpu, const move_result *result, double began) {
    double time = now();
    gpu->left_free += result->out;
    gpu->left_free -= MIN(gpu->left_free, result->in);
    gpu->lost_seconds += time - began - result->drain_seconds;
    if (result->in) gpu->exchanged_at = time;
    /* Only where pages were copied one way is the time that of a copy. */
    if (result->copied >= SMALLEST_TIMED_COPY && result->copied == MAX(result->in, result->out))
        gpu->copy_cost = ((gpu->copy_cost * EARLIER_COPIES) + result->seconds) /
                         (EARLIER_COPIES + (double)result->copied);
    if (result->why_not || result->in)
        backoff_note(&gpu->backoff, began, time, result->why_not && !result->in);
}

static void run_exchange(gpu_state *gpu, move_order order) {
    double began = now();
    order.device = gpu->device;
    order.is_patient = order.is_paging = true;
    move_result result = move_batch(&order);
    pages_lock();
    note_exchange(gpu, &result, began);
    pages_unlock();
    if (result.lacks_room) move_some_out(order, CUDARETRY_ROOM_FOR_CODE / 2);
}

typedef struct new_tensor {
    gpu_state *gpu;
    uint64_t address, end;
} new_tensor;

static size_t choose_for_tensor(void *data, page_choice *out, page_choice *in) {
    const new_tensor *tensor = data;
    paging_state state;
    if (!gpu_state_read(tensor->gpu, &state)) return 0;
    const page *each = NULL;
    for (uint64_t at = tensor->address; (each = page_below(at, tensor->end)); at = page_end(each))
        if (page_is_vacant(each) && in->count < BATCH_PAGES)
            in->numbers[in->count++] = each->number;
    plan_tensor(&state, room_to_fill(tensor->gpu), out, in);
    return tensor->gpu->left_free;
}

void pager_occupy(uint64_t address, size_t bytes) {
    int saved = errno;
    pages_lock();
    const page *first = page_at(address);
    gpu_state *gpu = first ? gpu_state_of(device_of(first)) : NULL;
    bool plans = gpu && now() >= gpu->backoff.until && !pager_is_blind();
    pages_unlock();
    if (gpu) turns_await(gpu->device);
    new_tensor tensor = {gpu, address, address + bytes};
    if (plans) run_exchange(gpu, (move_order){.choose = choose_for_tensor, .data = &tensor});
    occupy_in_host_ram(address, bytes);
    errno = saved;
}

/* Some collectives end only once this thread has launched their other halves. */
static bool may_wait_before(const call *launch) {
    const framework *caller = framework_at(launch->return_address);
    return !caller || !caller->shares_buffers;
}

static const context *current_context(void) {
    void *handle = NULL;
    return cu.CtxGetCurrent(&handle) ? NULL : context_owning(handle);
}

/* A kernel's first launch also loads it, so that one is not timed. */
static stopwatch *serve_miss(const call *launch, paged_launch *paged, bool is_first_use) {
    gpu_state *gpu = paged->gpu;
    timings *timed = &gpu->timings;
    turns_await(gpu->device);
    const context *current = current_context();
    pages_lock();
    if (timings_collect(timed, current, gpu->copy_cost)) gpu->stays_until = 0;
    paged->request.may_time =
        !is_first_use && timings_can_explore(timed, current, paged->named.site);
    locate(paged);
    double site_cost = timed->costs[paged->named.site];
    paged->wants_plan |=
        site_cost < 0 ? !paged->request.may_time : site_cost > COSTLY * gpu->copy_cost;
    bool plans = paged->wants_plan && now() >= gpu->backoff.until;
    pages_unlock();
    if (plans && may_wait_before(launch))
        run_exchange(gpu, (move_order){.choose = choose, .data = paged});

    pages_lock();
    locate(paged);
    double cost = timed->costs[paged->named.site];
    gpu->lost_seconds += (double)paged->named.host_bytes * (cost < 0 ? gpu->copy_cost : cost);
    stopwatch *taken = paged->named.host_bytes && !is_first_use
                           ? timings_take(timed, current, paged->named)
                           : NULL;
    pages_unlock();
    return taken ? stopwatch_start(taken, stream_of(launch)) : NULL;
}

stopwatch *pager_prepare_launch(const call *launch, bool is_first_use) {
    if (pager_is_blind()) turns_await_for(launch);
    if (gate_is_entered() || pager_is_blind()) return NULL;
    int saved = errno;
    pointers found;
    if (!read_pointers(launch, &found)) cannot_read_launches = true;
    paged_launch paged = {0};
    if (found.count) {
        pause_wait();
        pages_lock();
        if (record(launch, &found, &paged)) locate(&paged);
        pages_unlock();
    }
    bool misses = paged.named.host_bytes && capture_status(launch) == CU_CAPTURE_NONE;
    stopwatch *started = misses ? serve_miss(launch, &paged, is_first_use) : NULL;
    errno = saved;
    return started;
}

pager_figures pager_read_figures(int device) {
    pages_lock();
    const gpu_state *gpu = gpu_state_of(device);
    pager_figures figures = {0};
    if (gpu) figures = (pager_figures){gpu->exchanged_at, gpu->switched_at, gpu->lost_seconds};
    pages_unlock();
    return figures;
}
