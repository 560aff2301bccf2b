/* Plugins written against the public header alone. */
#include <stdlib.h>
#include <string.h>

#include "support.h"

static const cudaretry_status statuses[] = {
    {.code = 0, .kind = CUDARETRY_KIND_NONE, .name = "FINE"},
    {.code = 1, .kind = CUDARETRY_KIND_OUT_OF_MEMORY, .name = "FULL"},
};
static int alive;

static int create(cudaretry_slot *slot) {
    *(int *)slot->handle = ++alive;
    return 0;
}

static int destroy(cudaretry_slot *slot) {
    CHECK(*(int *)slot->handle > 0);
    alive--;
    return 0;
}

static const cudaretry_plugin sound = {.size = sizeof sound,
                                       .name = "counter",
                                       .statuses = statuses,
                                       .status_count = COUNT_OF(statuses),
                                       .handle_size = sizeof(int),
                                       .create = create,
                                       .destroy = destroy};

#define REFUSED_WITH(field, value, words)                                                          \
    do {                                                                                           \
        cudaretry_plugin flawed = sound;                                                           \
        flawed.field = (value);                                                                    \
        REFUSED(cudaretry_register(&flawed, "test"), words);                                       \
    } while (0)

/* It has its exact size, so that a sanitizer sees any read past its end. */
static void a_descriptor_from_an_older_header_works(void) {
    enum { SIZE_BEFORE_FLAGS = 208 };
    cudaretry_plugin model = sound;
    model.size = SIZE_BEFORE_FLAGS;
    model.name = "older";
    void *older = malloc(SIZE_BEFORE_FLAGS);
    CHECK(older);
    memcpy(older, &model, SIZE_BEFORE_FLAGS);
    OK(cudaretry_register(older, "test"));
    free(older);
    cudaretry_lease lease;
    OK(cudaretry_handle("older", NULL, &lease));
    OK(cudaretry_release(&lease));
    OK(cudaretry_reclaim(-1, 0));
}

static void an_older_program_can_register_a_copy_of_a_bundled_plugin(void) {
    size_t index = 0;
    while (strcmp(cudaretry_plugin_at(index, NULL)->name, "cufft") != 0)
        index++;
    cudaretry_plugin copy = *cudaretry_plugin_at(index, NULL);
    copy.name = "copied";
    copy.flags = ~0U; /* whatever lies behind that program's shorter copy */
    OK(cudaretry_register(&copy, "test"));
    while (strcmp(cudaretry_plugin_at(index, NULL)->name, "copied") != 0)
        index++;
    CHECK(cudaretry_plugin_at(index, NULL)->flags == 0);
}

static void malformed_plugins_are_refused(void) {
    static const cudaretry_status unnamed[2] = {{0}};
    static const char *const twice[] = {"size", "size", NULL};
    REFUSED(cudaretry_register(NULL, "test"), "cudaretry_plugin");
    REFUSED_WITH(size, 8, "cudaretry_plugin");
    REFUSED_WITH(name, NULL, "a name is");
    REFUSED_WITH(name, "Not A Name", "a name is");
    REFUSED_WITH(name, "cublas", "cublas");
    REFUSED_WITH(statuses, NULL, "statuses");
    REFUSED_WITH(statuses, unnamed, "has no name");
    REFUSED_WITH(destroy, NULL, "create and destroy");
    REFUSED_WITH(create_symbol, "make", "both a callback and a symbol");
    REFUSED_WITH(key_parameters, twice, "listed twice");
    REFUSED_WITH(handle_size, SIZE_MAX, "handle_size");
    REFUSED_WITH(parent, "nobody", "nobody");
    cudaretry_lease lease;
    REFUSED(cudaretry_handle("counter", NULL, &lease), "counter");
}

static void a_sound_plugin_is_pooled(void) {
    OK(cudaretry_register(&sound, "test"));
    for (int i = 0; i < 3; i++) {
        cudaretry_lease lease;
        OK(cudaretry_handle("counter", NULL, &lease));
        CHECK(*(int *)lease.value == 1);
        OK(cudaretry_release(&lease));
    }
    OK(cudaretry_reclaim(-1, 0));
    CHECK(alive == 0);
}

int main(void) {
    RUN(malformed_plugins_are_refused);
    RUN(a_sound_plugin_is_pooled);
    RUN(a_descriptor_from_an_older_header_works);
    RUN(an_older_program_can_register_a_copy_of_a_bundled_plugin);
    return 0;
}
