/* Looks at the loaded libraries without causing a deadlock.
 *
 * A walk of them holds a lock of the dynamic loader. glibc does not reset it in a forked child,
 * which would hang in its first dlopen. And a walker may be waiting for the GIL, as threadpoolctl's
 * does, so a thread that holds the GIL must not wait for that lock. */
#include "modules.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "clock.h"
#include "threads.h"

#define LONGEST_WAIT_WITH_GIL 0.05
/* Each side then goes on, since the program's own fork handlers may be waiting for a walker. */
#define LONGEST_WAIT 1.0

static pthread_rwlock_t walks = PTHREAD_RWLOCK_INITIALIZER;
static _Thread_local bool keeps_walks_out;

static struct timespec deadline(void) {
    return to_timespec(clock_seconds(CLOCK_REALTIME) + LONGEST_WAIT);
}

static bool begin_walk(void) {
    if (!pthread_rwlock_tryrdlock(&walks)) return true;
    struct timespec until = deadline();
    return !pthread_rwlock_timedrdlock(&walks, &until);
}

typedef int module_visitor(struct dl_phdr_info *module, size_t size, void *data);

static int walk_here(module_visitor *visit, void *data) {
    bool is_locked = begin_walk();
    int result = dl_iterate_phdr(visit, data);
    if (is_locked) pthread_rwlock_unlock(&walks);
    return result;
}

enum { QUEUED, WALKING, ABANDONED };
/* The caller frees it once the walk has begun. Otherwise the helper does. */
typedef struct walk_job {
    module_visitor *visit;
    void *data;
    int result;
    atomic_int state;
    sem_t is_done;
} walk_job;

static int visit_unless_abandoned(struct dl_phdr_info *module, size_t size, void *argument) {
    walk_job *job = argument;
    int state = QUEUED;
    atomic_compare_exchange_strong(&job->state, &state, WALKING);
    if (state == ABANDONED) return 1;
    job->result = job->visit(module, size, job->data);
    return job->result;
}

static void *run_walk(void *argument) {
    walk_job *job = argument;
    walk_here(visit_unless_abandoned, job);
    if (job->state == ABANDONED)
        free(job);
    else
        sem_post(&job->is_done);
    return NULL;
}

int each_module(module_visitor *visit, void *data) {
    if (!thread_holds_gil()) return walk_here(visit, data);
    walk_job *job = malloc(sizeof *job);
    if (job) *job = (walk_job){.visit = visit, .data = data};
    if (!job || sem_init(&job->is_done, 0, 0) || !start_thread(run_walk, job)) {
        free(job);
        return -1;
    }
    struct timespec until = to_timespec(clock_seconds(CLOCK_REALTIME) + LONGEST_WAIT_WITH_GIL);
    if (sem_timedwait(&job->is_done, &until)) {
        int state = QUEUED;
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the helper frees it
        if (atomic_compare_exchange_strong(&job->state, &state, ABANDONED)) return -1;
        while (sem_wait(&job->is_done)) /* it has the lock, so it is about to end */
            continue;
    }
    int result = job->result;
    free(job);
    return result;
}

/* What _dl_find_object fills in. That function takes no lock, and came with glibc 2.35. */
typedef struct found_object {
    uint64_t flags;
    uintptr_t start, end;
    const struct link_map *map;
    uint64_t rest[16];
} found_object;
static int (*find_object)(const void *address, found_object *found);

__attribute__((constructor)) static void set_up(void) {
    find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
    (void)dlerror();
}

/* On entry, `start` is the address to find. */
static int find_segment(struct dl_phdr_info *module, size_t size, void *argument) {
    (void)size;
    loaded_file *found = argument;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        uintptr_t start = module->dlpi_addr + segment->p_vaddr;
        if (segment->p_type != PT_LOAD || found->start - start >= segment->p_memsz) continue;
        *found = (loaded_file){module->dlpi_name, start, start + segment->p_memsz};
        return 1;
    }
    return 0;
}

loaded_file file_at(const void *code) {
    loaded_file found = {.path = "", .start = (uintptr_t)code};
    found_object object;
    if (!find_object)
        walk_here(find_segment, &found);
    else if (!find_object(code, &object))
        found = (loaded_file){object.map->l_name, object.start, object.end};
    return found;
}

bool code_is_in(const void *code, const char *name) {
    return !strcmp(basename(file_at(code).path), name);
}

int read_frames(void **frames, int depth) {
    bool is_locked = begin_walk();
    int count = backtrace(frames, depth);
    if (is_locked) pthread_rwlock_unlock(&walks);
    return count;
}

void modules_before_fork(void) {
    struct timespec until = deadline();
    keeps_walks_out = !pthread_rwlock_timedwrlock(&walks, &until);
}

void modules_after_fork(void) {
    if (keeps_walks_out) pthread_rwlock_unlock(&walks);
}

void modules_reset_after_fork(void) {
    pthread_rwlock_init(&walks, NULL);
}
