/* Counts the device memory that the program holds, which NVML cannot tell in many containers. */
#include "allocations.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "callers.h"
#include "driver.h"

/* The driver serves smaller requests from memory that it already has, in less time than it takes
 * to read the stack. */
#define SMALLEST_TRACED (1 << 20)

/* `key` is a block's address or a page's handle. */
typedef struct allocation {
    uint64_t key;
    bool is_page;
    int device;
    size_t bytes;
    void *context; /* which frees it when it ends; a page has none */
    origin from;
    struct allocation *next_ended;
} allocation;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *allocations; /* a tree */

static int compare(const void *one, const void *other) {
    const allocation *left = one;
    const allocation *right = other;
    int order = (left->key > right->key) - (left->key < right->key);
    return order ? order : left->is_page - right->is_page;
}

static void discard(allocation *ended) {
    cudaretry_observe_memory(ended->device, -(int64_t)ended->bytes);
    if (ended->from.library) library_freed(ended->from, ended->device, ended->bytes);
    free(ended);
}

void allocation_ends(uint64_t key, bool is_page) {
    allocation wanted = {.key = key, .is_page = is_page};
    pthread_mutex_lock(&mutex);
    allocation *const *node = tfind(&wanted, &allocations, compare);
    allocation *found = node ? *node : NULL;
    if (found) tdelete(&wanted, &allocations, compare);
    pthread_mutex_unlock(&mutex);
    if (found) discard(found);
}

/* twalk passes no argument to its visitor. The mutex guards these. */
static const void *ended_context;
static allocation *ended_with_context;

static void collect(const void *node, VISIT visit, int depth) {
    (void)depth;
    allocation *each = *(allocation *const *)node;
    if ((visit != postorder && visit != leaf) || each->context != ended_context) return;
    each->next_ended = ended_with_context;
    ended_with_context = each;
}

void allocations_end_with(const void *context) {
    pthread_mutex_lock(&mutex);
    ended_context = context;
    ended_with_context = NULL;
    twalk(allocations, collect);
    allocation *ended = ended_with_context;
    for (const allocation *each = ended; each; each = each->next_ended)
        tdelete(each, &allocations, compare);
    pthread_mutex_unlock(&mutex);
    while (ended) {
        allocation *next = ended->next_ended;
        discard(ended);
        ended = next;
    }
}

void allocation_made(const call *made) {
    allocation model = {.key = *made->allocated, .is_page = made->page, .bytes = made->bytes};
    if (made->page) model.device = made->page->location_id;
    if (made->page ? made->page->location_type != CU_LOCATION_DEVICE
                   : cu.CtxGetDevice(&model.device))
        return;
    if (!made->page) cu.CtxGetCurrent(&model.context);
    /* Drop an old entry with this key, as one that cuMemFreeAsync has freed. */
    allocation_ends(model.key, model.is_page);
    allocation *record = malloc(sizeof *record);
    if (!record) return;
    if (model.bytes >= SMALLEST_TRACED) model.from = find_origin();
    if (model.from.library && !library_allocated(model.from, model.device, model.bytes))
        model.from.library = NULL;
    cudaretry_observe_memory(model.device, (int64_t)model.bytes);
    *record = model;
    pthread_mutex_lock(&mutex);
    allocation *const *node = tsearch(record, &allocations, compare);
    bool is_added = node && *node == record;
    pthread_mutex_unlock(&mutex);
    if (!is_added) discard(record);
}

void allocations_reset_after_fork(void) {
    pthread_mutex_init(&mutex, NULL);
    allocations = NULL;
}
