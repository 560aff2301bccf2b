/* Starts the guard's own threads, and gives work at exit a deadline. */
#include "threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "clock.h"
#include "driver.h"

typedef struct exit_job {
    void (*work)(int status);
    int status;
    void *context;
} exit_job;

static _Thread_local bool has_exit_job;

static bool create(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

bool start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    bool started = create(&thread, run, argument);
    if (started) pthread_detach(thread);
    return started;
}

static void *run_job(void *argument) {
    exit_job *job = argument;
    has_exit_job = true;
    if (job->context) cu.CtxSetCurrent(job->context);
    job->work(job->status);
    free(job);
    return NULL;
}

bool works_for_exit(void) {
    return has_exit_job;
}

void run_at_exit(void (*work)(int status), int status) {
    exit_job *job = malloc(sizeof *job);
    if (!job) return;
    *job = (exit_job){.work = work, .status = status};
    if (!cu.CtxGetCurrent || cu.CtxGetCurrent(&job->context)) job->context = NULL;
    double timeout = setting("reclaim_timeout");
    /* A verdict may wait that long for another process, and again for an allocator. */
    struct timespec until = to_timespec(clock_seconds(CLOCK_REALTIME) + (2 * timeout) + 1);
    pthread_t thread;
    if (!create(&thread, run_job, job))
        free(job);
    else if (pthread_timedjoin_np(thread, NULL, &until))
        pthread_detach(thread);
}
