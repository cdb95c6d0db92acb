/* Finds a process's threads and descendants through /proc, and adds up their CPU time.
 *
 * Nothing is traced, so a thread that lives between two updates is never found. Its time is in the
 * total all the same: the kernel adds it to its process's, or to that of the parent that reaps it.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct family;

/* May be called again for a thread that it has seen. */
typedef void family_found_fn(void *context, pid_t tid);

/* Reports the threads of `pids`, an array of pid_t with parents first. Their other present children
 * are no members. If the first is our own child, its orphans become ours too, so that they can
 * still be found. */
struct family *family_new(const GArray *pids, bool is_our_child, family_found_fn *found,
                          void *context);
void family_free(struct family *family);

/* Reports the threads that have started since. */
void family_update(struct family *family, uint64_t now_ns);

/* Takes the last account of a task that we are about to reap. */
void family_before_reap(struct family *family, pid_t pid);

struct family_usage {
    int64_t cpu_ns;    /* since the start; it may be a few clock ticks short, but is never over */
    bool has_jumped;   /* by the time of a child that is no member, since the last call */
    pid_t last_reaper; /* the member whose children's time grew last, or the root */
};

struct family_usage family_usage(struct family *family);
