/* Drains contexts without ruining a capture, and with a deadline where one is wanted. */
#include "spill/move/drain.h"

#include <sched.h>

#include "base/threads.h"
#include "clock.h"
#include "track/captures.h"

/* Long enough for a drain that has looked for captures to get into the driver. */
#define LONGEST_PAUSE 1.0
/* Long enough to start a thread, and for it to find a context idle. */
#define GLANCE 0.005
/* A capture that takes longer to begin has failed, and may be waiting for the caller's rescue. */
#define BRIEF_PAUSE 0.1
/* Most drains for paging find the GPU nearly idle, and are over sooner than the shortest sleep. */
#define POLLS_WITHOUT_SLEEP 0.0005
#define STUCK_WORK_ENDS 0.05
#define LONGEST_PATIENCE 30.0

/* A drain raises `draining` and then reads `pauses`, and a capture does the reverse. So at least
 * one of them sees the other. */
static atomic_int draining, pauses;
static _Atomic double pause_ends;   /* when the latest one should */
static _Atomic double latest_drain; /* when it began */
static _Atomic double slow_drain;   /* how long the latest one took that missed its deadline */

static double usual_patience(void) {
    return 0.75 * setting("reclaim_timeout");
}

static int synchronise(context *which) {
    double began = now();
    context_scope scope;
    int status = scope_enter(&scope, which->handle);
    if (!status) status = cu.CtxSynchronize();
    scope_leave(&scope);
    if (!status && began > which->drained_at) which->drained_at = began;
    return status;
}

int drain(context *which) {
    int status = 0;
    latest_drain = now();
    draining++;
    if (pauses || capture_is_open_in(which))
        status = DRAIN_WOULD_DISTURB;
    else if (!which->dead) /* it may have ended just before `pauses` was read */
        status = synchronise(which);
    draining--;
    return status;
}

void drains_pause(void) {
    pause_ends = now() + BRIEF_PAUSE;
    pauses++;
    for (double deadline = latest_drain + LONGEST_PAUSE; draining && now() < deadline;) {
        sleep_for(0.0001);
        pause_ends = now() + BRIEF_PAUSE;
    }
}

void drains_resume(void) {
    pauses--;
}

/* cuCtxSynchronize has no timeout, so it runs on a thread that need not be waited for. A context
 * has at most one. */
static void *run_waiter(void *argument) {
    context *which = argument;
    int status = drain(which);
    double given_up_at = which->waiter.given_up_at;
    /* Work that ends as soon as the gate opens was waiting for it, and was not slow. */
    if (given_up_at > 0 && now() > given_up_at + STUCK_WORK_ENDS)
        slow_drain = now() - which->waiter.began;
    which->waiter.failure = status > 0 ? status : 0;
    which->waiter.began = 0;
    return NULL;
}

static int poll_context(context *which, const reach *memory) {
    double idle = 0;
    if (pauses) return now() < pause_ends ? CU_NOT_READY : DRAIN_WOULD_DISTURB;
    if (!atomic_compare_exchange_strong(&which->waiter.began, &idle, now())) return CU_NOT_READY;
    which->waiter.given_up_at = 0;
    int failure = atomic_exchange(&which->waiter.failure, 0);
    /* The last waiter may have ended since the caller looked. */
    if (!failure && which->drained_at <= memory->until) {
        if (start_thread(run_waiter, which)) return CU_NOT_READY;
        failure = CU_OUT_OF_MEMORY;
    }
    which->waiter.began = 0;
    return failure;
}

int drain_poll(const reach *memory) {
    if (drain_would_ruin_capture(memory)) return DRAIN_WOULD_DISTURB;
    int status = 0;
    for (context *each = NULL; (each = reach_next_context(memory, each));) {
        int found = poll_context(each, memory);
        if (found && found != CU_NOT_READY) return found;
        if (found) status = found;
    }
    return status;
}

static int poll_until(const reach *memory, double deadline) {
    if (drain_is_overdue(memory)) return DRAIN_IS_LATE;
    int status = 0;
    double began = now();
    while ((status = drain_poll(memory)) == CU_NOT_READY && now() < deadline) {
        if (now() < began + POLLS_WITHOUT_SLEEP)
            sched_yield();
        else
            sleep_for(0.0001);
    }
    return status;
}

int drain_until(const reach *memory, double deadline) {
    int status = poll_until(memory, deadline);
    if (status != CU_NOT_READY) return status;
    for (context *each = NULL; (each = reach_next_context(memory, each));)
        each->waiter.given_up_at = now();
    return DRAIN_IS_LATE;
}

int drain_users_of(int device, double deadline) {
    reach memory = reach_of_gpu(device);
    return drain_until(&memory, deadline);
}

/* A context that has just kept one caller waiting does not hold up the next. */
int drain_briefly(const reach *memory) {
    double earliest = now();
    for (const context *each = NULL; (each = reach_next_context(memory, each));) {
        double began = each->waiter.began;
        if (began > 0 && began < earliest) earliest = began;
    }
    int status = poll_until(memory, earliest + GLANCE);
    return status == CU_NOT_READY ? DRAIN_IS_LATE : status;
}

bool drain_would_ruin_capture(const reach *memory) {
    for (const context *each = NULL; (each = reach_next_context(memory, each));)
        if (capture_is_open_in(each)) return true;
    return false;
}

bool drain_is_overdue(const reach *memory) {
    for (const context *each = NULL; (each = reach_next_context(memory, each));) {
        double began = each->waiter.began;
        if (began > 0 && (each->waiter.given_up_at > began || now() > began + usual_patience()))
            return true;
    }
    return false;
}

double drain_deadline(void) {
    return now() + usual_patience();
}

double drain_patient_deadline(void) {
    double patience = 3 * slow_drain < LONGEST_PATIENCE ? 3 * slow_drain : LONGEST_PATIENCE;
    return drain_deadline() + patience;
}

void drain_reset_after_fork(void) {
    draining = pauses = 0;
}
