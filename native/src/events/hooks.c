/* Keeps the program's reclaimers and listeners, which may be removed while they run. */
#include "events/hooks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/settings.h"
#include "base/sized.h"
#include "cuda/spilled.h"

typedef struct hook {
    node link;
    uint64_t id;
    int users; /* counts the calls under way, and a cudaretry_remove that waits for them */
    bool removed;
    cudaretry_reclaimer reclaimer; /* a listener uses only `data` and `dispose` */
    char name[NAME_SIZE];
    void (*listener)(void *, const cudaretry_verdict *);
} hook;

/* The hooks that this thread is inside, innermost first. */
typedef struct frame {
    const hook *running;
    const struct frame *outer;
} frame;

static node hooks = {&hooks, &hooks};
static uint64_t last_id;
static _Thread_local const frame *innermost;

static int uses_by_this_thread(const hook *entry) {
    int uses = 0;
    for (const frame *at = innermost; at; at = at->outer)
        uses += at->running == entry;
    return uses;
}

/* Called with the lock held; releases it. */
static void unreference(hook *entry) {
    bool last = --entry->users == 0 && entry->removed;
    if (last) list_remove(&entry->link);
    if (entry->removed) wake_all();
    unlock();
    if (!last) return;
    if (entry->reclaimer.dispose) entry->reclaimer.dispose(entry->reclaimer.data);
    free(entry);
}

/* Takes a reference to the next hook, and drops the one to `current`. It skips hooks added after
 * `newest`, so that a hook that adds another cannot make the loop endless. */
static hook *step_from(hook *current, uint64_t *newest) {
    lock();
    if (!current) *newest = last_id;
    hook *next = NULL;
    for (node *link = current ? current->link.next : hooks.next; link != &hooks && !next;
         link = link->next) {
        hook *entry = OWNER_OF(link, hook, link);
        if (!entry->removed && entry->id <= *newest) next = entry;
    }
    if (next) next->users++;
    if (current)
        unreference(current);
    else
        unlock();
    return next;
}

bool hooks_each_reclaimer(bool (*visit)(const cudaretry_reclaimer *, void *), void *argument) {
    uint64_t newest = 0;
    for (hook *entry = NULL; (entry = step_from(entry, &newest));) {
        if (entry->listener) continue;
        frame inside = {entry, innermost};
        innermost = &inside;
        bool goes_on = visit(&entry->reclaimer, argument);
        innermost = inside.outer;
        if (goes_on) continue;
        lock();
        unreference(entry);
        return false;
    }
    return true;
}

void hooks_notify(report *out) {
    report_link(out);
    uint64_t newest = 0;
    for (hook *entry = NULL; (entry = step_from(entry, &newest));) {
        /* A listener is not told of the failures that it causes itself. */
        if (!entry->listener || uses_by_this_thread(entry)) continue;
        frame inside = {entry, innermost};
        innermost = &inside;
        entry->listener(entry->reclaimer.data, &out->verdict);
        innermost = inside.outer;
    }
}

void report_publish(report *out) {
    if (out->verdict.device >= 0 && out->verdict.device < MAX_DEVICES)
        out->verdict.host_bytes = spilled_bytes(out->verdict.device);
    if (!(out->verdict.flags & CUDARETRY_AT_EXIT)) hooks_notify(out);
    report_keep(out); /* last, because a listener may leave verdicts of its own */
}

static cudaretry_result add(const hook *model, uint64_t *id) {
    hook *entry = malloc(sizeof *entry);
    if (!entry) return fail_host_memory();
    *entry = *model;
    copy_printable(entry->name, sizeof entry->name, model->reclaimer.name);
    entry->reclaimer.name = entry->name;
    lock();
    entry->id = ++last_id;
    if (id) *id = entry->id;
    list_append(&hooks, &entry->link);
    unlock();
    return CUDARETRY_OK;
}

cudaretry_result cudaretry_add_reclaimer(const cudaretry_reclaimer *reclaimer, uint64_t *id) {
    if (!sized_is_valid(reclaimer, SIZE_THROUGH(cudaretry_reclaimer, dispose)))
        return refuse_size("cudaretry_reclaimer");
    if (!reclaimer->name || !*reclaimer->name) return refuse("a reclaimer needs a name");
    hook model = {0};
    sized_read(&model.reclaimer, sizeof model.reclaimer, reclaimer);
    if (!reclaimer->rung) model.reclaimer.rung = CUDARETRY_RUNG_PROGRAM;
    int rung = model.reclaimer.rung;
    bool is_open_rung = (rung >= CUDARETRY_RUNG_CACHES && rung <= CUDARETRY_RUNG_PROGRAM) ||
                        rung == CUDARETRY_RUNG_SPILL;
    if (!(reclaimer->reclaim || reclaimer->usage) || !is_open_rung)
        return refuse("reclaimer '%s' needs a reclaim function and a rung from 2 to 4",
                      printable(reclaimer->name).text);
    return add(&model, id);
}

cudaretry_result cudaretry_on_event(void (*listener)(void *, const cudaretry_verdict *), void *data,
                                    void (*dispose)(void *), uint64_t *id) {
    if (!listener) return refuse("cudaretry_on_event needs a listener");
    return add(&(hook){.reclaimer = {.data = data, .dispose = dispose}, .listener = listener}, id);
}

cudaretry_result cudaretry_remove(uint64_t id) {
    double deadline = now() + setting(SETTING_RECLAIM_TIMEOUT);
    hook *found = NULL;
    lock();
    FOR_EACH(link, &hooks) {
        hook *entry = OWNER_OF(link, hook, link);
        if (entry->id == id && !entry->removed) found = entry;
    }
    if (!found) {
        unlock();
        return refuse("no reclaimer or listener has the id %" PRIu64, id);
    }
    found->removed = true;
    found->users++;
    int ours = 1 + uses_by_this_thread(found);
    bool in_time = true;
    while (!found->reclaimer.dispose && found->users > ours && in_time)
        in_time = wait_until(deadline) || found->users == ours;
    unreference(found);
    return in_time ? CUDARETRY_OK
                   : fail(CUDARETRY_TIMED_OUT, CUDARETRY_KIND_TRANSIENT,
                          "the callback is removed, but a call of it is still running");
}

void hooks_reset_after_fork(void) {
    FOR_EACH(link, &hooks) {
        hook *entry = OWNER_OF(link, hook, link);
        entry->users = uses_by_this_thread(entry);
    }
}
