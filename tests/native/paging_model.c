/* A property test of paging: paging_model SEED STEPS
 *
 * Threads make, read, change and free tensors that do not fit on two GPUs, and report them as
 * PyTorch does. Most launches only read, so most pages are clean, and the changes are the smallest
 * there are. A few words of each tensor have a copy in plain memory, and the two must stay equal.
 * Half-way, a seed of 3n + 2 starts to capture graphs, and one of 3n makes a private pool.
 * The seed decides what each thread does, but not how the threads interleave. The program must be
 * started under the guard. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "model_support.h"
#include "torch_stand_in.h"

enum { THREADS = 4, DEVICES = 2, SEGMENTS = 7, TENSORS = 2 * SEGMENTS, WORDS = 6 };
enum { NON_BLOCKING = 1, PASSES = 20, ROUND = 12, KEPT_TENSORS = 4, MOST_EXTRA_ROUNDS = 100 };
enum { SCAN, FLIP, FLIP_THROUGH, KERNELS };
static const char *const names[KERNELS] = {"scan", "flip", "flip_through"};

/* Each segment has room for two. */
typedef struct tensor {
    CUdeviceptr address;
    size_t bytes;
    enum { FREE, LIVE, POOLED } state; /* a pooled one is free, but keeps its data for good */
    uint64_t model[WORDS];
    CUgraph graph; /* it flips the lowest bit of the first word */
} tensor;

typedef struct worker {
    pthread_t thread;
    uint64_t random;
    int device;
    CUstream stream;
    CUdeviceptr table; /* of one pointer */
    tensor tensors[TENSORS];
} worker;

static CUcontext contexts[DEVICES];
static CUfunction kernels[DEVICES][KERNELS];
static uint64_t seed;
static unsigned long steps;
static int (*drivers_range)(CUdeviceptr *start, size_t *bytes, CUdeviceptr address);
static atomic_ulong occupied;
static pthread_barrier_t round_ends;

static size_t pick(worker *self, size_t limit) {
    return below(&self->random, limit);
}

/* Among them are two that the hash multiplies, and two that one of its threads adds up. */
static CUdeviceptr word_at(const tensor *in, size_t word) {
    size_t offsets[WORDS] = {0, 8, 16, MIB / 2, MIB, in->bytes - 8};
    return in->address + offsets[word];
}

static void launch(worker *self, int kernel, uint64_t first, uint64_t second, uint64_t third) {
    void *parameters[] = {&first, &second, &third};
    OK(cuLaunchKernel(kernels[self->device][kernel], 1, 1, 1, 1, 1, 1, 0, self->stream, parameters,
                      NULL));
}

static void scan(worker *self, const tensor *which) {
    launch(self, SCAN, which->address, which->bytes, PASSES);
}

static void store(worker *self, tensor *in, size_t word, uint64_t value) {
    in->model[word] = value;
    OK(cuMemcpyHtoDAsync_v2(word_at(in, word), &in->model[word], sizeof value, self->stream));
}

static void compare(worker *self, const tensor *which) {
    uint64_t found[WORDS];
    for (size_t word = 0; word < WORDS; word++)
        OK(cuMemcpyDtoHAsync_v2(&found[word], word_at(which, word), sizeof *found, self->stream));
    OK(cuStreamSynchronize(self->stream));
    CHECK(memcmp(found, which->model, sizeof found) == 0);
}

static void flip_a_bit(worker *self, tensor *in, bool is_named) {
    size_t word = pick(self, WORDS);
    uint64_t mask = (uint64_t)1 << pick(self, 64);
    CUdeviceptr address = word_at(in, word);
    in->model[word] ^= mask;
    if (is_named) {
        launch(self, FLIP, address, mask, 0);
        return;
    }
    OK(cuMemcpyHtoDAsync_v2(self->table, &address, sizeof address, self->stream));
    launch(self, FLIP_THROUGH, self->table, 0, mask);
}

static void swap_words(worker *self, tensor *in) {
    size_t one = pick(self, WORDS), other = (one + 1 + pick(self, WORDS - 1)) % WORDS;
    uint64_t value = in->model[one];
    store(self, in, one, in->model[other]);
    store(self, in, other, value);
}

static void make_segment(worker *self, tensor *first) {
    size_t bytes = (3 + pick(self, 2)) * MIB;
    uint64_t arguments[5] = {(uintptr_t)&first->address, 2 * bytes};
    driver_function *allocate = (driver_function *)(void (*)(void))cuMemAlloc_v2;
    /* The guard knows PyTorch's call by where it comes from, and lets its first failure through. */
    if (call_under_lock(allocate, arguments)) OK(call_under_lock(allocate, arguments));
    first[0].bytes = first[1].bytes = bytes;
    first[1].address = first->address + bytes;
}

static tensor *first_in_segment(worker *self, const tensor *which) {
    return &self->tensors[(which - self->tensors) / 2 * 2];
}

/* Behind the guard's back. It is 0 while another thread's move has the page unmapped. */
static size_t mapping_size(CUdeviceptr address) {
    size_t bytes = 0;
    return drivers_range(NULL, &bytes, address) ? 0 : bytes;
}

static void make(worker *self, tensor *made) {
    if (!made->address) make_segment(self, first_in_segment(self, made));
    /* No shared frame has the size of a segment, so a vacant one is mapped in pieces. */
    size_t piece = mapping_size(made->address);
    report_tensor(made->address, (int64_t)made->bytes, self->device);
    occupied += piece && mapping_size(made->address) > piece;
    made->state = LIVE;
    if (pick(self, 2)) scan(self, made); /* which may bring its page in with no copy */
    for (size_t word = 0; word < WORDS; word++)
        store(self, made, word, self->random + word);
}

static void take_back(worker *self, tensor *which) {
    report_tensor(which->address, -(int64_t)which->bytes, self->device);
    which->state = FREE;
}

static void free_under_queued_work(worker *self, tensor *which) {
    compare(self, which);
    scan(self, which);
    flip_a_bit(self, which, false);
    take_back(self, which);
    tensor *first = first_in_segment(self, which);
    if (first[0].state != FREE || first[1].state != FREE || pick(self, 3)) return;
    OK(cuMemFree_v2(first->address));
    first[0] = first[1] = (tensor){0};
}

/* As at the end of a training step. The segments stay in the cache, where they can be vacated. */
static void free_most(worker *self) {
    for (tensor *each = self->tensors + KEPT_TENSORS; each < self->tensors + TENSORS; each++) {
        if (each->state != LIVE) continue;
        compare(self, each);
        take_back(self, each);
    }
    /* They are dead once the thread has worked and then allocated. */
    launch(self, SCAN, self->table, 0, 0);
    report_tensor(self->table, sizeof self->table, self->device);
}

/* Meanwhile other threads allocate and launch, and this one's own launches move pages. */
static void use_as_temporary(worker *self, tensor *which) {
    take_back(self, which);
    for (size_t left = pick(self, 6); left; left--) {
        const tensor *other = &self->tensors[pick(self, TENSORS)];
        if (other->state == LIVE) scan(self, other);
    }
    flip_a_bit(self, which, true);
    compare(self, which);
}

static void leave_to_a_pool(worker *self, tensor *which) {
    if (seed % 3 == 2) {
        CUgraph captured;
        OK(cuStreamBeginCapture_v2(self->stream, CAPTURE_THREAD_LOCAL));
        launch(self, FLIP, which->address, 1, 0);
        OK(cuStreamEndCapture(self->stream, &captured));
        OK(cuGraphInstantiateWithFlags(&which->graph, captured, 0));
        OK(cuGraphDestroy(captured));
    } else {
        make_private_pool();
    }
    take_back(self, which);
    which->state = POOLED;
}

static void step(worker *self, bool has_pools) {
    tensor *which = &self->tensors[pick(self, TENSORS)];
    if (which->state == FREE) make(self, which);
    if (which->state == POOLED) return;
    switch (pick(self, 16)) {
    case 0: flip_a_bit(self, which, true); break;
    case 1: flip_a_bit(self, which, false); break;
    case 2: swap_words(self, which); break;
    case 3: store(self, which, pick(self, WORDS), 0); break;
    case 4: compare(self, which); break;
    case 5:
    case 6: free_under_queued_work(self, which); break;
    case 7:
    case 8: (has_pools ? leave_to_a_pool : use_as_temporary)(self, which); break;
    default: scan(self, which);
    }
}

static void run_round(worker *self, bool has_pools) {
    for (int i = 0; i < ROUND; i++)
        step(self, has_pools);
    free_most(self);
}

/* Only an exchange makes the first call, and only the hash the second. All get the same answer. */
static bool has_met_each_kind_of_move(void) {
    pthread_barrier_wait(&round_ends);
    bool has = cudasim_calls("cuStreamWaitEvent") && cudasim_calls("cuMemsetD8Async") && occupied;
    pthread_barrier_wait(&round_ends);
    return has;
}

/* No page is vacated once there is a pool, so the first half lasts until that has happened. */
static void *work(void *argument) {
    worker *self = argument;
    OK(cuCtxSetCurrent(contexts[self->device]));
    unsigned long half = steps / ROUND / 2;
    for (unsigned long round = 0; !has_met_each_kind_of_move() || round < half; round++) {
        CHECK(round < half + MOST_EXTRA_ROUNDS);
        run_round(self, false);
    }
    for (unsigned long round = 0; round < half; round++)
        run_round(self, seed % 3 != 1);
    return NULL;
}

/* Graphs run only now, because nothing is paged for a while after one. */
static void finish(worker *self) {
    OK(cuCtxSetCurrent(contexts[self->device]));
    for (tensor *each = self->tensors; each < self->tensors + TENSORS; each++) {
        if (each->graph) {
            OK(cuGraphLaunch(each->graph, self->stream));
            OK(cuGraphExecDestroy(each->graph));
            each->model[0] ^= 1;
        }
        if (each->state != FREE) compare(self, each);
        if (each->state == LIVE) take_back(self, each);
    }
    for (size_t i = 0; i < TENSORS; i += 2)
        if (self->tensors[i].address) OK(cuMemFree_v2(self->tensors[i].address));
}

/* A kernel's first launch takes memory too, so it happens while there is some. */
static void start(worker *self) {
    bool is_first = !contexts[self->device];
    if (is_first) OK(cuDevicePrimaryCtxRetain(&contexts[self->device], self->device));
    OK(cuCtxSetCurrent(contexts[self->device]));
    OK(cuStreamCreate(&self->stream, NON_BLOCKING));
    OK(cuMemAlloc_v2(&self->table, sizeof(CUdeviceptr)));
    if (!is_first) return;
    CUmodule module;
    OK(cuModuleLoadData(&module, ".entry scan .entry flip .entry flip_through"));
    OK(cuMemcpyHtoDAsync_v2(self->table, &self->table, sizeof self->table, self->stream));
    for (int kernel = 0; kernel < KERNELS; kernel++) {
        OK(cuModuleGetFunction(&kernels[self->device][kernel], module, names[kernel]));
        launch(self, kernel, self->table, 0, 0);
    }
}

int main(int count, char **arguments) {
    static worker workers[THREADS] = {[3] = {.device = 1}};
    CHECK(count == 3);
    seed = strtoull(arguments[1], NULL, 10);
    steps = strtoul(arguments[2], NULL, 10);
    OK(cuInit(0));
    *(void **)&drivers_range =
        dlsym(dlopen("libcudaretry-driver.so", RTLD_NOW), "cuMemGetAddressRange_v2");
    start_allocator();
    for (int i = 0; i < THREADS; i++) {
        workers[i].random = seed * THREADS + (uint64_t)i;
        start(&workers[i]);
    }
    /* The second GPU has only one thread. A pool's memory cannot move, and makes it short too. */
    CUdeviceptr ballast;
    OK(cuMemAllocAsync(&ballast, 64 * MIB, workers[3].stream));
    /* Time passes only in waits, so any two pieces of work that are not ordered are a violation. */
    cudasim_pause_until_awaited();
    cudasim_set_link_speed(20000000000);

    OK(pthread_barrier_init(&round_ends, NULL, THREADS));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(workers[i].thread, NULL));
    uint64_t handovers = cudasim_calls("cuStreamWaitEvent");
    uint64_t hashes = cudasim_calls("cuMemsetD8Async");
    for (int i = 0; i < THREADS; i++)
        finish(&workers[i]);
    CHECK(cudasim_violation_count() == 0);
    while (cudasim_host_bytes())
        usleep(1000);
    printf("%llu frames handed over, %llu batches hashed, %lu vacant pages occupied\n",
           (unsigned long long)handovers, (unsigned long long)hashes, (unsigned long)occupied);
    return 0;
}
