/* The driver's stream-ordered memory pools: each device's default one, and those that were created.
 * Those who measure or trim must have a context of the device current. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Scratch has a source of its own, so its pool is neither measured nor trimmed with the others. */
void memory_pools_note_scratch(void *pool, int device);

typedef struct pool_usage {
    uint64_t reserved;
    uint64_t idle;   /* what a trim should give back, once the queued frees have run */
    uint64_t pinned; /* unused, but a trim has shown that the driver keeps it */
} pool_usage;
pool_usage memory_pools_measure(int device);

/* Returns the bytes given back. With `is_drained`, what stays is known to be pinned. */
uint64_t memory_pools_trim(int device, bool is_drained);

/* Brings the pools' part of activity_own_bytes up to date. No call says when a pool grows. This
 * needs no context to be current. */
void memory_pools_count(int device);

/* The most that the pools have held, plus what the program holds outside them now. */
int64_t memory_pools_peak(int device);

void memory_pools_reset_after_fork(void);
