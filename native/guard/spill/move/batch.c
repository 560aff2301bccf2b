/* The steps that a batch takes both with the gate open and with it closed. */
#include "spill/move/batch.h"

#include "clock.h"
#include "spill/move/pause.h"

#define REPORT_EVERY 0.01

void batch_report_progress(batch *moving) {
    double time = now();
    if (time < moving->reported_at + REPORT_EVERY) return;
    moving->reported_at = time;
    cudaretry_observe_spill(moving->order->device, 0);
    pause_extend();
}

int batch_surplus_frames(batch *moving, const frame_shape *shape) {
    int surplus = 0;
    EACH_TRANSFER(each, moving->out) {
        surplus += each->spare.handle && !each->has_moved && shapes_are_equal(&each->shape, shape);
    }
    EACH_TRANSFER(each, moving->in) {
        surplus -= transfer_awaits_frame(each) && shapes_are_equal(&each->shape, shape);
    }
    return surplus;
}

void batch_make_gpu_frames(batch *moving) {
    EACH_TRANSFER(each, moving->in) {
        if (!transfer_awaits_frame(each) || each->shape.bytes > moving->room ||
            batch_surplus_frames(moving, &each->shape) >= 0)
            continue;
        if (frame_make(&each->spare, &each->shape, false)) return;
        moving->room -= each->shape.bytes;
    }
}

page *transfer_find(const transfer *planned, bool on_host) {
    page *found = page_at(planned->address);
    bool is_same = found && found->serial == planned->serial;
    return is_same && found->on_host == on_host && page_can_move(found) ? found : NULL;
}
