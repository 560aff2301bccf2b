/* Runs out of memory, and then ends with status 3 in the way that its argument names. */
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cudaretry.h"

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(void **address, size_t bytes);

enum { GIVES_UP = 3, BROKEN = 100 };

static int has_freed_its_data;

static void listen(void *unused, const cudaretry_verdict *verdict) {
    (void)unused, (void)verdict;
    if (has_freed_its_data) abort();
}

static cudaretry_result usage(void *unused, cudaretry_need *need) {
    (void)need;
    listen(unused, NULL);
    return CUDARETRY_OK;
}

static void *give_up(void *unused) {
    (void)unused;
    exit(GIVES_UP);
}

static void give_up_on_small_stack(void) {
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    /* This program's thread-local storage, which is mostly the library's, comes out of it. */
    pthread_attr_setstacksize(&small, (size_t)24 << 10);
    if (pthread_create(&thread, &small, give_up, NULL)) exit(GIVES_UP);
    pthread_join(thread, NULL);
}

/* The child shares our memory, and uses up our exit handlers. */
static void fail_to_spawn(void) {
    // NOLINTBEGIN(clang-analyzer-*,bugprone-*,cert-*): the mistake that programs make
    if (!vfork()) exit(1);
    // NOLINTEND(clang-analyzer-*,bugprone-*,cert-*)
    wait(NULL);
}

static void *control(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    if (!function) exit(BROKEN);
    return function;
}

static void hang_in(const char *call) {
    ((void (*)(const char *, uint64_t))control("cudasim_hold"))(call, 1);
}

/* Gets over a second failure. Then comes a kernel fault that no driver call returns. */
static void fault_unseen(void) {
    void *block = NULL;
    ((void (*)(const char *, uint64_t, int, int))control("cudasim_fail"))("cuMemAlloc", 1, 2, 1);
    if (!cuMemAlloc_v2(&block, 1 << 20)) exit(BROKEN);
    ((void (*)(void))control("cudasim_stop_failing"))();
    if (cuMemAlloc_v2(&block, 1 << 20)) exit(BROKEN);
    ((void (*)(int))control("cudasim_kill_context"))(719);
}

static void *probe(void *context) {
    cuCtxSetCurrent(context);
    for (void *block = NULL; cuMemAlloc_v2(&block, (size_t)1 << 40);)
        continue;
    return NULL;
}

static void keep_failing(void *context) {
    pthread_t thread;
    for (int i = 0; i < 4; i++)
        if (pthread_create(&thread, NULL, probe, context)) exit(BROKEN);
    usleep(20000);
}

static atomic_bool walks_slowly, is_walking;

static int linger(struct dl_phdr_info *module, size_t size, void *unused) {
    (void)module, (void)size, (void)unused;
    if (!atomic_exchange(&is_walking, 1)) usleep(100000);
    return 1;
}

/* Stands in for libc's, which walks the libraries before GCC 12. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int backtrace(void **frames, int depth) {
    Dl_info caller;
    if (walks_slowly && dladdr(__builtin_return_address(0), &caller) &&
        strstr(caller.dli_fname, "libcudaretry.so"))
        dl_iterate_phdr(linger, NULL);
    return ((int (*)(void **, int))dlsym(RTLD_NEXT, "backtrace"))(frames, depth);
}

static void *fork_once_walking(void *unused) {
    while (!is_walking)
        usleep(1000);
    if (!fork()) {
        alarm(2);
        _exit(!dl_iterate_phdr(linger, NULL));
    }
    int status = 0;
    if (wait(&status) < 0 || status) _exit(BROKEN);
    return unused;
}

static void fail_during_fork(void) {
    pthread_t thread;
    void *block = NULL;
    walks_slowly = 1;
    if (pthread_create(&thread, NULL, fork_once_walking, NULL)) exit(BROKEN);
    cuMemAlloc_v2(&block, (size_t)1 << 40);
    pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
    void *made = NULL;
    void *context = NULL;
    if (count != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) ||
        cuCtxSetCurrent(context))
        return BROKEN;
    if (!strcmp(arguments[1], "hung with no failure")) {
        hang_in("cuCtxGetId");
        return GIVES_UP;
    }
    cudaretry_reclaimer cache = {.size = sizeof cache, .name = "cache", .usage = usage};
    if (cudaretry_add_reclaimer(&cache, NULL) || cudaretry_on_event(listen, NULL, NULL, NULL) ||
        !cuMemAlloc_v2(&made, (size_t)1 << 40))
        return BROKEN;
    if (!strcmp(arguments[1], "freed callbacks")) has_freed_its_data = 1;
    if (!strcmp(arguments[1], "small stack")) give_up_on_small_stack();
    if (!strcmp(arguments[1], "fork")) fail_during_fork();
    if (!strcmp(arguments[1], "vfork")) fail_to_spawn();
    if (!strcmp(arguments[1], "hung driver")) hang_in("cuDeviceGetUuid");
    if (!strcmp(arguments[1], "unseen fault")) fault_unseen();
    if (!strcmp(arguments[1], "failing threads")) keep_failing(context);
    return GIVES_UP;
}
