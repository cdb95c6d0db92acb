/* Which lock each thread of a snapshot waits for, who owns it, and which waits form a cycle.
 *
 * 1. A futex is only a word. It is taken for one of glibc's locks on the evidence of the function
 *    that waits, or of fields that agree with each other and name a thread of the process.
 * 2. A thread waits for at most one other, so it is on at most one cycle.
 */
#pragma once

#include "target/threads/snapshot.h"

enum lock_kind { LOCK_MUTEX, LOCK_RWLOCK, LOCK_JOIN };

struct lock_wait {
    const struct snapshot_thread *waiter;
    enum lock_kind kind;
    uint64_t address;
    const char *name; /* of the variable that holds it, as "NAME" or "NAME+OFFSET"; or NULL */
    pid_t owner_id;   /* as the process numbers its threads; 0 if the lock records none */
    const struct snapshot_thread *owner; /* NULL if that is none of its threads */
};

struct locks {
    GHashTable *waits;   /* struct snapshot_thread -> its struct lock_wait */
    GHashTable *waiters; /* struct snapshot_thread -> how many wait for the locks that it holds */
    GPtrArray
        *deadlocks;    /* arrays of struct lock_wait: each one's owner is the next one's waiter */
    GHashTable *names; /* address -> name or NULL */
};

struct locks *locks_find(const struct snapshot *snapshot);
void locks_free(struct locks *locks);

/* "mutex", "rwlock" or "join". */
const char *lock_kind_name(enum lock_kind kind);
