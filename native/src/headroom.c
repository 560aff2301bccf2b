#include "headroom.h"

#include <pthread.h>
#include <stdlib.h>

#include "context.h"
#include "evidence.h"

/* Going out of turn risks only the library's leak, so nobody waits long. */
#define PATIENCE 0.05
/* If more than this went during a failed create, someone else took it. */
#define LEAKED_PAGES ((int64_t)(4 * MIB))

typedef struct shortfall {
    struct shortfall *next;
    const plugin *maker;
    /* The two largest amounts that were too little, or -1. The first may be a fluke: others can
     * take memory between a look and the create. */
    int64_t most, too_little;
    mishap failure;
} shortfall;

/* Guarded by the lock. Only the creates that have a shortfall take turns. */
static struct room {
    shortfall *shortfalls;
    int allocations, creates, waiting_creates;
    double busy_until; /* so that a stuck create holds nobody up */
} rooms[MAX_DEVICES];

void headroom_allocation_begins(int device) {
    struct room *room = &rooms[device];
    lock();
    double deadline = room->busy_until;
    while ((room->creates || room->waiting_creates) && wait_until(deadline))
        continue;
    room->allocations++;
    unlock();
}

void headroom_allocation_ended(int device) {
    struct room *room = &rooms[device];
    lock();
    if (!--room->allocations && room->waiting_creates) wake_all();
    unlock();
}

static shortfall *shortfall_of(const struct room *room, const plugin *maker) {
    shortfall *known = room->shortfalls;
    while (known && known->maker != maker)
        known = known->next;
    return known;
}

static void take_turn(struct room *room) {
    double deadline = room->busy_until = now() + PATIENCE;
    room->waiting_creates++;
    while ((room->allocations || room->creates) && wait_until(deadline))
        continue;
    room->waiting_creates--;
    room->creates++;
    room->busy_until = now() + PATIENCE;
}

static bool was_for_memory(const plugin *maker, const mishap *failure, int64_t free_bytes) {
    if (!failure->status || free_bytes < 0 || (uint64_t)free_bytes >= memory_needed_by(maker))
        return false;
    return is_memory_kind(plugin_classify(plugin_named(failure->library), failure->status).kind);
}

static void remember(struct room *room, const plugin *maker, int64_t free_bytes,
                     const mishap *failure) {
    shortfall *known = shortfall_of(room, maker);
    if (!known) {
        known = malloc(sizeof *known);
        if (!known) return;
        *known =
            (shortfall){.next = room->shortfalls, .maker = maker, .most = -1, .too_little = -1};
        room->shortfalls = known;
    }
    int64_t seen_twice = free_bytes < known->most ? free_bytes : known->most;
    if (seen_twice > known->too_little) known->too_little = seen_twice;
    if (free_bytes > known->most) known->most = free_bytes;
    known->failure = *failure;
    known->failure.foreseen = true;
}

instance *headroom_create(plugin *maker, int device, bool insist, mishap *failure) {
    struct room *room = &rooms[device];
    lock();
    shortfall *known = shortfall_of(room, maker);
    if (known) take_turn(room);
    shortfall last = known ? *known : (shortfall){.most = -1, .too_little = -1};
    unlock();

    int64_t free_bytes = free_memory();
    bool doomed = free_bytes >= 0 && free_bytes <= last.too_little;
    *failure = last.failure;
    instance *made = doomed && !insist ? NULL : instance_create(maker, "", failure);
    bool failed = !made && !failure->foreseen;
    int64_t free_after = failed ? free_memory() : free_bytes;
    if (free_after < 0 || free_after + LEAKED_PAGES < free_bytes) free_bytes = free_after;
    bool is_news = failed && was_for_memory(maker, failure, free_bytes);

    lock();
    if (is_news) remember(room, maker, free_bytes, failure);
    if (known) {
        if (made && free_bytes <= known->most) known->most = known->too_little = -1;
        room->creates--;
        wake_all();
    }
    unlock();
    return made;
}

static void in_forked_child(void) {
    for (size_t i = 0; i < MAX_DEVICES; i++)
        rooms[i] = (struct room){.shortfalls = rooms[i].shortfalls};
}

__attribute__((constructor)) static void set_up(void) {
    pthread_atfork(NULL, NULL, in_forked_child);
}
