/* The ptrace sampler's account of the time that no thread's balance holds.
 *
 * 1. What a thread leaves of a period is carried to the next one of its name, so each program gets
 *    its true share however short its runs are.
 * 2. CPU time that the kernel has counted and no look has seen is "[unsampled]". It is shared
 *    equally among the threads that have just ended, and else goes to the parent that reaped them.
 */
#pragma once

#include "sources/sampler.h"

struct ptrace_ledger {
    const struct sampler_setup *setup;
    int64_t counted_ns; /* the CPU time that has been added to a balance, or reported */
    GHashTable *pools;  /* by thread name */
    GArray *ended;      /* since the last audit that found time */
};

void ptrace_ledger_init(struct ptrace_ledger *ledger, const struct sampler_setup *setup);
void ptrace_ledger_clear(struct ptrace_ledger *ledger);

/* Returns the first balance of a new thread. */
int64_t ptrace_ledger_open(struct ptrace_ledger *ledger, const char *name);

/* Takes the last balance of a thread, which the recorder must know. */
void ptrace_ledger_close(struct ptrace_ledger *ledger, pid_t tid, const char *name,
                         int64_t balance_ns);

/* Reports one period that has no stack, of a thread that the recorder knows. */
void ptrace_ledger_write_off(const struct ptrace_ledger *ledger, pid_t tid);

/* Reports what `total_ns` holds beyond the time counted. Returns whether that came to a sample. */
bool ptrace_ledger_audit(struct ptrace_ledger *ledger, int64_t total_ns, pid_t reaper);
