/* One library handle, with the private parent handle that it may need: the calls into a plugin. */
#ifndef INSTANCE_H
#define INSTANCE_H

#include "registry.h"

typedef struct instance {
    cudaretry_slot slot;
    plugin *plugin;
    const library *library;
    struct instance *parent;
} instance;

/* A failed call. With a status of 0, `result` is set and the verdict is left already. */
typedef struct mishap {
    const char *library, *call;
    int status;
    cudaretry_result result;
    bool foreseen; /* the call was not made: see headroom.h */
    bool guessed;  /* foreseen, though no call has failed with this much free */
} mishap;

static inline mishap failed_call(const char *name, const char *call, int status) {
    return (mishap){.library = name, .call = call, .status = status, .result = CUDARETRY_FAILED};
}

/* `key` must outlive the instance. */
instance *instance_create(plugin *maker, const char *key, mishap *failure);
/* Readies a handle for a lease. `parameters` may be NULL. */
bool instance_prepare(instance *handle, void *stream, const char *parameters, mishap *failure);
bool instance_bind_workspace(instance *handle, void *address, size_t bytes, mishap *failure);
void instance_destroy(instance *handle);
/* For a handle of a destroyed context, which no library call may touch. */
void instance_forget(instance *handle);

#endif
