/* The lender's ledger. Until a process has taken back what it lent, it can have as much memory as
 * it could have had then, if need be by waiting for its borrowers. */
#include "peers/loans.h"

#include <stdlib.h>

#include "base/process.h"
#include "cuda/activity.h"
#include "cuda/device.h"
#include "cuda/memory_pools.h"
#include "cuda/nvml.h"

/* The driver may still be freeing a borrower's memory after it is seen to have ended. A socket
 * goes earlier than an entry in /proc does. */
#define GRACE_AFTER_PROCESS 2.0
#define GRACE_AFTER_SOCKET 10.0
/* A waiting lender's depth is one more than the least of its borrowers'. It stays small unless
 * they all wait for each other, and then it grows with every round of asking. */
#define DEADLOCK_DEPTH 16
#define WAIT_LIFETIME 3.0
/* The driver's figures for one process move by a few pages on their own. */
#define NOISE (4 * (int64_t)MIB)

/* There are two measures of this process's own use. NVML's is complete, but many containers lack
 * it. The guard's count, with the memory pools' added, misses what the driver takes for itself. */
typedef struct limits {
    int64_t repaid_at; /* the use at which all that was lent is back; 0 if there is no measure */
    int64_t room;      /* the use plus the free memory, just after lending */
} limits;

/* What is owed on one GPU. Further loans add to it. */
static struct loan {
    bool is_open;
    int being_made;
    double made_at;
    limits by_nvml, by_count;
} loans[MAX_DEVICES];

typedef struct borrower {
    node link;
    int device;
    peer_id id;
    bool has_borrowed;   /* else it is only a claimant */
    uint64_t start_time; /* 0 if /proc does not show it */
    double dropped_at;   /* 0 while it lives */
    /* From its latest reply. */
    uint32_t wait_depth;
    double waits_for_loan_at;
} borrower;

static node borrowers = {&borrowers, &borrowers};
static struct own_wait {
    uint32_t depth;
    double loan_made_at, expires;
} own_wait;

static borrower *borrower_of(node *link) {
    return OWNER_OF(link, borrower, link);
}

/* These three need the lock. */
static borrower *find(int device, const peer_id *id) {
    FOR_EACH(link, &borrowers) {
        borrower *each = borrower_of(link);
        if (each->device == device && peer_is_same(&each->id, id)) return each;
    }
    return NULL;
}

static void drop(borrower *gone) {
    list_remove(&gone->link);
    free(gone);
}

static void close_loan(int device) {
    loans[device] = (struct loan){0};
    FOR_EACH(link, &borrowers) {
        if (borrower_of(link)->device == device) drop(borrower_of(link));
    }
}

/* False if there would be no way to tell when it ends. */
static bool add_borrower(int device, const peer_id *id) {
    uint64_t start_time = id->pid > 0 ? process_start_time(id->pid) : 0;
    borrower *added = start_time || id->socket[0] ? malloc(sizeof *added) : NULL;
    if (!added) return false;
    *added = (borrower){.device = device, .id = *id, .start_time = start_time};
    lock();
    bool is_new = !find(device, id);
    if (is_new) list_append(&borrowers, &added->link);
    unlock();
    if (!is_new) free(added);
    return true;
}

static bool is_repaid(limits by, int64_t use) {
    return by.repaid_at && use >= by.repaid_at;
}

/* `nvml_use` may be -1. The count's peak is used, since an allocator empties its cache before its
 * last try. */
static bool stays_open(int device, int64_t nvml_use) {
    struct loan *owed = &loans[device];
    lock();
    bool was_open = owed->is_open;
    unlock();
    if (was_open) memory_pools_count(device);
    lock();
    if (owed->is_open && !owed->being_made &&
        (is_repaid(owed->by_count, observed[device].peak_bytes) ||
         is_repaid(owed->by_nvml, nvml_use)))
        close_loan(device);
    bool is_open = owed->is_open || owed->being_made;
    unlock();
    return is_open;
}

bool loan_is_open(int device) {
    return stays_open(device, -1);
}

const char *loan_begin(int device, const peer_id *id) {
    stays_open(device, nvml_own_use(device));
    if (!add_borrower(device, id)) return "it could not tell when the asker would end";
    lock();
    loans[device].being_made++;
    unlock();
    return NULL;
}

static void raise_limits(limits *by, int64_t use, int64_t lent, int64_t free_bytes) {
    /* Less a little, since a cache is seldom refilled to the very byte. */
    int64_t repaid_at = use + lent - (lent > 2 * NOISE ? NOISE : 0);
    if (repaid_at > by->repaid_at) by->repaid_at = repaid_at;
    if (use + free_bytes > by->room) by->room = use + free_bytes;
}

void loan_end(int device, const peer_id *id, uint64_t lent, int64_t free_bytes) {
    int64_t nvml_use = lent ? nvml_own_use(device) : -1;
    if (lent) memory_pools_count(device);
    struct loan *owed = &loans[device];
    lock();
    owed->being_made--;
    if (lent) {
        borrower *taker = find(device, id);
        if (taker) taker->has_borrowed = true;
        owed->is_open = true;
        owed->made_at = now();
        int64_t use = observed[device].peak_bytes = activity_own_bytes(device);
        raise_limits(&owed->by_count, use, (int64_t)lent, free_bytes);
        if (nvml_use >= 0) raise_limits(&owed->by_nvml, nvml_use, (int64_t)lent, free_bytes);
    }
    if (!owed->is_open && !owed->being_made) close_loan(device);
    unlock();
}

void loans_add_claimant(int device, const peer_id *claimant) {
    if (loan_is_open(device)) add_borrower(device, claimant);
}

void loans_hear(int device, const peer_id *peer, const peer_reply *reply) {
    lock();
    bool is_newcomer = loans[device].is_open && reply->joined_at > loans[device].made_at;
    unlock();
    if (is_newcomer) add_borrower(device, peer);
    lock();
    borrower *known = find(device, peer);
    if (known) {
        known->wait_depth = reply->wait_depth;
        known->waits_for_loan_at = reply->waits_for_loan_at;
    }
    unlock();
}

/* Copies the borrower at that position, so that it can be checked without the lock. */
static bool copy_borrower(size_t position, borrower *out) {
    bool found = false;
    lock();
    FOR_EACH(link, &borrowers) {
        if (position--) continue;
        *out = *borrower_of(link);
        found = true;
    }
    unlock();
    return found;
}

static bool lives(const borrower *seen) {
    if (seen->dropped_at > 0) return false;
    return seen->start_time ? process_start_time(seen->id.pid) == seen->start_time
                            : peer_listens(seen->id.socket);
}

void loans_drop_ended(void) {
    borrower seen;
    for (size_t position = 0; copy_borrower(position, &seen); position++) {
        if (lives(&seen)) continue;
        double grace = seen.start_time ? GRACE_AFTER_PROCESS : GRACE_AFTER_SOCKET;
        lock();
        borrower *ended = find(seen.device, &seen.id);
        if (ended && ended->dropped_at <= 0) ended->dropped_at = now() + grace;
        if (ended && now() > ended->dropped_at) drop(ended);
        unlock();
    }
}

bool loans_has_borrower(int device, const peer_id *peer) {
    lock();
    bool found = find(device, peer);
    unlock();
    return found;
}

/* Whether the request would fit if the others gave back what they have taken since the loan. */
static bool is_to_blame(const reclaim_pass *pass, int64_t free_bytes, int64_t nvml_use) {
    const struct loan *owed = &loans[pass->device];
    bool has_nvml = nvml_use >= 0 && owed->by_nvml.room;
    int64_t could_have = has_nvml ? owed->by_nvml.room - nvml_use
                                  : owed->by_count.room - activity_own_bytes(pass->device);
    return owed->being_made || (could_have > free_bytes + NOISE &&
                                pass->needed_bytes <= (uint64_t)(could_have + NOISE));
}

bool loans_are_to_blame(const reclaim_pass *pass) {
    if (!loan_is_open(pass->device)) return false;
    int64_t free_bytes = free_memory_on(pass->device, pass->context);
    int64_t nvml_use = nvml_own_use(pass->device);
    if (!stays_open(pass->device, nvml_use)) return false;
    lock();
    bool blames_loan = is_to_blame(pass, free_bytes, nvml_use);
    unlock();
    return blames_loan;
}

void loans_consider_waiting(reclaim_pass *pass, int64_t free_bytes) {
    int64_t nvml_use = nvml_own_use(pass->device);
    if (!stays_open(pass->device, nvml_use)) return;
    loans_drop_ended();
    outlook found = {.reason = WAIT_FOR_BORROWER};
    int named_rank = -1;
    uint32_t least_depth = UINT32_MAX;
    double newest_of_theirs = 0;
    lock();
    double made_at = loans[pass->device].made_at;
    bool blames_loan = is_to_blame(pass, free_bytes, nvml_use);
    FOR_EACH(link, &borrowers) {
        const borrower *each = borrower_of(link);
        if (!blames_loan || each->device != pass->device) continue;
        found.count++;
        /* The message names one that lives, and if possible one that did borrow. */
        int rank = each->dropped_at > 0 ? 0 : 1 + each->has_borrowed;
        if (rank > named_rank) found.pid = each->id.pid;
        if (rank > named_rank) named_rank = rank;
        if (each->wait_depth < least_depth) least_depth = each->wait_depth;
        if (each->waits_for_loan_at > newest_of_theirs) newest_of_theirs = each->waits_for_loan_at;
    }
    /* In a deadlock the younger loan yields, since its lender was a borrower first. */
    bool yields = least_depth >= DEADLOCK_DEPTH && made_at >= newest_of_theirs;
    if (found.count && !yields)
        own_wait = (struct own_wait){least_depth + 1, made_at, now() + WAIT_LIFETIME};
    else
        own_wait.expires = 0;
    unlock();
    if (found.count && yields)
        pass_skip(pass, "loans", CUDARETRY_RUNG_OTHERS, "the borrower waits for this process");
    else if (found.count)
        pass->outlook = found;
}

void loans_describe_wait(peer_reply *reply) {
    lock();
    if (now() < own_wait.expires) {
        reply->wait_depth = own_wait.depth;
        reply->waits_for_loan_at = own_wait.loan_made_at;
    }
    unlock();
}

void loans_reset_after_fork(void) {
    for (int device = 0; device < MAX_DEVICES; device++)
        close_loan(device);
    own_wait.expires = 0;
}
