/* Appends records to the user's log, and each failure to the supervisor's. */
#include "log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output.h"

/* Writing past `ulimit -f` would kill the program with SIGXFSZ. */
static bool is_within_size_limit(int file, size_t length) {
    struct rlimit limit;
    struct stat status;
    return getrlimit(RLIMIT_FSIZE, &limit) || fstat(file, &status) || !S_ISREG(status.st_mode) ||
           (rlim_t)status.st_size + length <= limit.rlim_cur;
}

/* One write of one line. O_APPEND keeps local writers apart; on NFS only the lock does. */
static bool append(const char *path, int flags, const cudaretry_record *record) {
    char *line = malloc(CUDARETRY_LONGEST_RECORD);
    size_t length = line ? cudaretry_record_json(record, line, CUDARETRY_LONGEST_RECORD) : 0;
    bool is_whole = length && length < CUDARETRY_LONGEST_RECORD;
    int file =
        is_whole ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK | flags, 0666) : -1;
    bool written = false;
    if (file >= 0) {
        line[length++] = '\n';
        for (int tries = 0; tries < 50 && flock(file, LOCK_EX | LOCK_NB); tries++)
            usleep(200);
        written = is_within_size_limit(file, length) && write_without_sigpipe(file, line, length);
        flock(file, LOCK_UN); /* a child forked meanwhile would keep the lock after close */
        close(file);
    }
    free(line);
    return written;
}

const char *log_path(void) {
    const char *path = getenv("CUDARETRY_LOG");
    return path && *path ? path : NULL;
}

void log_record(const cudaretry_record *record) {
    static atomic_bool complained;
    int saved = errno;
    const char *log = log_path();
    if (log && !append(log, O_CREAT, record) && !atomic_exchange(&complained, true))
        say("the file that CUDARETRY_LOG names cannot be written");
    errno = saved;
}

/* If no folder is writable, the supervisor passes a memfd as a link in /proc. Check the link's
 * target, since the supervisor's pid may have been reused. */
static bool is_supervisors_memfd(const char *path) {
    char target[64] = "";
    return readlink(path, target, sizeof target - 1) > 0 &&
           !strcmp(target, "/memfd:cudaretry-verdicts (deleted)");
}

void log_verdict(const cudaretry_verdict *verdict) {
    cudaretry_record record = {.size = sizeof record, .verdict = verdict};
    log_record(&record);
    /* Tell a supervising `cudaretry run` of failures, because a launcher such as torchrun hides
     * them in its exit status. */
    const char *supervisor = getenv("CUDARETRY_SUPERVISOR_FILE");
    if (supervisor && verdict->outcome == CUDARETRY_OUTCOME_FAILED)
        append(supervisor, is_supervisors_memfd(supervisor) ? 0 : O_NOFOLLOW, &record);
}
