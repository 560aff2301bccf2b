/* Knows the reasons for which memory may not move, for a while or for good. */
#include "obstacles.h"

#include <stdarg.h>
#include <stdio.h>

#include "callers.h"
#include "captures.h"
#include "drain.h"

static char first_reason[128];
static _Atomic(const char *) lasting_reason;

void stop_moving(const char *format, ...) {
    static atomic_flag stopped = ATOMIC_FLAG_INIT;
    const char *none = NULL;
    atomic_compare_exchange_strong(&lasting_reason, &none, "moving is off");
    if (atomic_flag_test_and_set(&stopped)) return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(first_reason, sizeof first_reason, format, arguments);
    va_end(arguments);
    lasting_reason = first_reason;
}

void stop_moving_for(const framework *library) {
    stop_moving("%s is in use, whose work the guard cannot see", library->private_calls);
}

const char *obstacle_to_moving(void) {
    const framework *unseen = lasting_reason ? NULL : loaded_with_private_calls();
    if (unseen) stop_moving_for(unseen);
    if (lasting_reason) return lasting_reason;
    if (setting("drain") == 0) return "the drain setting is off";
    if (any_capture_is_open()) return "a graph capture is open";
    return drain_is_overdue() ? "an earlier wait for the GPU has not ended" : NULL;
}
