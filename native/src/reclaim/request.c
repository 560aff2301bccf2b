/* Reclaims when nothing has failed: on request, or ahead of a new handle's first use. */
#include "reclaim/request.h"

#include "cuda/capture.h"
#include "cuda/device.h"
#include "diagnose/wording.h"
#include "events/hooks.h"
#include "reclaim/ladder.h"
#include "reclaim/turn.h"

/* Runs this process's rungs until `enough` is free. */
static cudaretry_result reclaim_until(reclaim_pass *pass, int64_t enough) {
    if (this_thread_is_reclaiming() || !turn_take(pass)) return CUDARETRY_OK;
    bool helped = false;
    cudaretry_rung last =
        pass->flags & CUDARETRY_TENTATIVE ? CUDARETRY_RUNG_CACHES : CUDARETRY_RUNG_PROGRAM;
    for (cudaretry_rung rung = CUDARETRY_RUNG_OWN; rung <= last && !pass->interrupted; rung++) {
        pass->helped = false;
        ladder_run_rung(pass, rung);
        helped |= pass->helped;
        if (free_memory() >= enough) break;
    }
    pass->helped = helped;
    turn_end(pass);
    return pass->interrupted ? CUDARETRY_INTERRUPTED : CUDARETRY_OK;
}

static void finish(report *out, double started, const char *reason) {
    out->verdict.seconds = now() - started;
    word_reclaim(out, reason);
    if (out->steps.count && !(out->verdict.flags & CUDARETRY_TENTATIVE))
        report_publish(out);
    else
        report_keep(out);
}

cudaretry_result make_room_for_first_use(const plugin *maker, const context *owner) {
    int64_t needed = (int64_t)maker->spec.first_use_bytes;
    int64_t free_bytes = needed ? free_memory() : -1;
    if (free_bytes < 0 || free_bytes >= needed) return CUDARETRY_OK;
    double started = now();
    report out;
    report_init(&out, CUDARETRY_OUTCOME_RECLAIMED, CUDARETRY_KIND_OUT_OF_MEMORY);
    out.verdict.device = owner->device;
    out.verdict.needed_bytes = (uint64_t)needed;
    reclaim_pass pass = {.device = owner->device,
                         .context = owner->handle,
                         .flags = capture_is_visible() ? CUDARETRY_CAPTURING : 0,
                         .needed_bytes = (uint64_t)needed,
                         .steps = &out.steps};
    cudaretry_result result = reclaim_until(&pass, needed);
    char reason[96];
    text words = text_in(reason, sizeof reason);
    text_add(&words, "so that a new %s handle can run on GPU %d", maker->spec.name, owner->device);
    finish(&out, started, reason);
    return result;
}

cudaretry_result cudaretry_reclaim(int device, unsigned flags) {
    if (device < -1) return refuse("there is no device %d", device);
    bool running = driver_running();
    if (running && device >= 0 && check_device(device)) return CUDARETRY_INVALID;
    double started = now();
    report out;
    report_init(&out, CUDARETRY_OUTCOME_RECLAIMED, CUDARETRY_KIND_NONE);
    out.verdict.device = device;
    out.verdict.flags = flags;
    for (int each = 0; running && each < driver_device_count(); each++) {
        void *handle = device < 0 || each == device ? live_context_on(each) : NULL;
        if (!handle) continue;
        context_scope scope;
        bool capturing = !scope_enter(&scope, handle) && capture_is_visible();
        scope_leave(&scope);
        reclaim_pass pass = {.device = each,
                             .context = handle,
                             .flags = flags | (capturing ? CUDARETRY_CAPTURING : 0),
                             .needed_bytes = UINT64_MAX,
                             .steps = &out.steps};
        if (reclaim_until(&pass, INT64_MAX)) return fail_interrupted();
    }
    finish(&out, started, NULL);
    return CUDARETRY_OK;
}
