/* Reads a job's id and this process's rank from the environment. */
#include "base/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/sync.h"

/* The first match counts. A scheduler comes before a launcher that runs inside its job, so that the
 * launcher and its workers report the same id. */
static const struct {
    const char *scheduler, *variable;
    const char *only_with; /* set if the variable's name is too common to show the scheduler */
} job_variables[] = {
    {NULL, "CUDARETRY_JOB_ID", NULL},
    {"slurm", "SLURM_JOB_ID", NULL},
    {"pbs", "PBS_JOBID", NULL},
    {"lsf", "LSB_JOBID", NULL},
    {"sge", "JOB_ID", "SGE_ROOT"},
    {"flux", "FLUX_JOB_ID", NULL},
    {"aws_batch", "AWS_BATCH_JOB_ID", NULL},
    {"kubernetes", "POD_NAME", "KUBERNETES_SERVICE_HOST"},
    {"kubernetes", "HOSTNAME", "KUBERNETES_SERVICE_HOST"},
    {"ray", "RAY_JOB_ID", NULL},
    {"torchrun", "TORCHELASTIC_RUN_ID", NULL},
};

static int64_t whole_number_in(const char *variable) {
    const char *value = getenv(variable);
    char *end = NULL;
    long number = value ? strtol(value, &end, 10) : 0;
    return value && end != value && !*end && number >= 0 ? number : -1;
}

job current_job(void) {
    static const char *const ranks[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
    job own = {.rank = -1, .restarts = whole_number_in("CUDARETRY_RESTARTS")};
    for (size_t i = 0; i < COUNT_OF(ranks) && own.rank < 0; i++)
        own.rank = whole_number_in(ranks[i]);
    for (size_t i = 0; i < COUNT_OF(job_variables) && !own.id; i++) {
        const char *id = getenv(job_variables[i].variable);
        const char *only_with = job_variables[i].only_with;
        /* torchrun's id is "none" unless it was given one. */
        if (!id || !*id || !strcmp(id, "none") || (only_with && !getenv(only_with))) continue;
        own.scheduler = job_variables[i].scheduler;
        own.id = id;
    }
    return own;
}
