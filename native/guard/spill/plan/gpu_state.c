/* Keeps each GPU's state, and describes its pages to the planner. */
#include "spill/plan/gpu_state.h"

#include <stdlib.h>
#include <string.h>

#include "spill/memory/pages.h"
#include "spill/memory/tensors.h"

/* Of PCIe 5, until a move has been timed. */
#define ASSUMED_COPY_COST (28e-6 / MIB)

_Atomic device_set paging_devices;
static gpu_state *states[MAX_DEVICES];

gpu_state *gpu_state_of(int device) {
    if (states[device]) return states[device];
    gpu_state *made = states[device] = calloc(1, sizeof *made);
    if (made) made->device = device;
    if (made) made->copy_cost = ASSUMED_COPY_COST;
    return made;
}

static bool fit_facts_to_trace(gpu_state *gpu) {
    uint32_t count = gpu->trace.page_count;
    if (gpu->fact_count == count) return true;
    free(gpu->facts);
    free(gpu->stays);
    gpu->facts = calloc(count, sizeof *gpu->facts);
    gpu->stays = calloc(count, sizeof *gpu->stays);
    gpu->fact_count = gpu->facts && gpu->stays ? count : 0;
    return gpu->fact_count;
}

bool gpu_state_note_page(gpu_state *gpu, const page *listed) {
    page_kind kind = page_is_reused(listed) ? PAGE_IS_REUSED : PAGE_IS_LASTING;
    if (page_has_small_tensors(listed)) kind = PAGE_HAS_SMALL_TENSORS;
    return trace_note_page(&gpu->trace, listed->number, listed->serial, kind);
}

bool gpu_state_read(gpu_state *gpu, paging_state *state) {
    for (const page *each = oldest_page(); each; each = each->newer)
        if (!gpu_state_note_page(gpu, each)) return false;
    if (!fit_facts_to_trace(gpu) || !gpu->fact_count) return false;
    memset(gpu->facts, 0, gpu->fact_count * sizeof *gpu->facts);
    bool knows_liveness = tensors_tell_liveness();
    for (const page *each = oldest_page(); each; each = each->newer)
        if (device_of(each) == gpu->device && page_can_move(each))
            gpu->facts[each->number] =
                (page_facts){.bytes = each->shape.bytes,
                             .on_host = each->on_host,
                             .is_empty = knows_liveness && page_is_empty(each),
                             .is_awaited = page_awaits_data(each),
                             .is_vacant = page_is_vacant(each),
                             .has_backup = each->has_hash,
                             .is_written = each->is_written,
                             .left_empty = each->left_empty,
                             .came_empty = each->came_empty};
    trace_find_period(&gpu->trace);
    *state = (paging_state){&gpu->trace, gpu->facts, gpu->timings.costs, gpu->copy_cost};
    return true;
}

void gpu_states_reset_after_fork(void) {
    for (int device = 0; device < MAX_DEVICES; device++)
        states[device] = NULL;
}
