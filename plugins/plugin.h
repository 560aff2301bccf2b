/* Shorthand for the bundled plugins. A plugin of your own needs only cudaretry.h. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "cudaretry.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIB(count) ((uint64_t)(count) << 20U)
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Defines the descriptor that the build registers for plugins/<id>.c. */
#define PLUGIN(id)                                                                                 \
    extern const cudaretry_plugin cudaretry_plugin_##id;                                           \
    const cudaretry_plugin cudaretry_plugin_##id

/* The fields that every descriptor starts with. */
#define NAME_AND_STATUSES(text, table)                                                             \
    .size = sizeof(cudaretry_plugin), .name = (text), .statuses = (table),                         \
    .status_count = COUNT(table)

/* A row of a status table. Its optional fields follow by name. */
#define STATUS(number, what, symbol, ...)                                                          \
    {.code = (number), .kind = CUDARETRY_KIND_##what, .name = #symbol, __VA_ARGS__}

/* cuBLASLt returns these too. */
extern const cudaretry_status cudaretry_cublas_statuses[10];

/* A mode is a setting of a handle. A plugin's table of modes gives each one's setter, f(handle,
 * int), and the value that a new handle has. The setters come first among its symbols. */
#define AS_SYMBOL(setter, initial) setter,
#define AS_INITIAL(setter, initial) initial,

/* Passes `status` on, and names symbol `index` in the verdict if it is a failure. */
static inline int checked(cudaretry_slot *slot, const char *const *names, int index, int status) {
    if (status) slot->call = names[index] + (names[index][0] == '?');
    return status;
}

/* Skips the setters that this version of the library lacks. */
static inline int restore_modes(cudaretry_slot *slot, const char *const *names, const int *initial,
                                size_t count) {
    /* With a call site for each setter, the CPU predicts where each call goes. */
#pragma GCC unroll 16
    for (size_t i = 0; i < count; i++) {
        int (*set)(void *, int) = slot->symbols[i];
        int status = set ? set(slot->handle, initial[i]) : 0;
        if (status) return checked(slot, names, (int)i, status);
    }
    return 0;
}

static inline bool value_ends(const char *text) {
    return *text == ' ' || *text == '\0';
}

/* Reads digits and moves past them. Unlike strtoull it takes no sign and no leading space. */
static inline bool read_number(const char **text, uint64_t *number) {
    const char *start = *text;
    for (*number = 0; **text >= '0' && **text <= '9'; ++*text) {
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, **text - '0', number))
            return false;
    }
    return *text != start;
}

typedef struct choice {
    const char *word;
    int value;
} choice;

/* The choice that a parameter's value names, or NULL. With no value it is the first. */
static inline const choice *choose(const char *value, const choice *choices, size_t count) {
    if (!value) return choices;
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(choices[i].word);
        if (strncmp(value, choices[i].word, length) == 0 && value_ends(value + length))
            return &choices[i];
    }
    return NULL;
}
