/* Which job this process belongs to, going by the variables that schedulers and launchers set. */
#pragma once

#include <stdint.h>

typedef struct job {
    /* Both are NULL outside a job. `scheduler` alone is NULL if the user gave the id. */
    const char *scheduler, *id;
    int64_t rank, restarts; /* -1 if unknown */
} job;

job current_job(void);
