/* The stacks of the ptrace sampler, and the mappings that they are walked by.
 *
 * Nothing tells us of an mmap or an exec. But a newly mapped file can't have run without a page
 * fault, and memory that was only made executable shows as a pc that we don't know.
 */
#pragma once

#include "record/user_stack.h"
#include "sources/sampler.h"
#include "target/threads/tracee.h"
#include "target/threads/tracee_state.h"

/* A sample that is filled in here points into this, and lasts until the next. */
struct ptrace_stacks {
    const struct sampler_setup *setup;
    GHashTable *programs; /* by pid, as of the last reading of its mappings */
    struct thread_state state;
    struct memory memory;
    struct page_cache pages;
    uint64_t frames[USER_STACK_MAX_DEPTH], stack_pointers[USER_STACK_MAX_DEPTH];
};

void ptrace_stacks_init(struct ptrace_stacks *stacks, const struct sampler_setup *setup);
void ptrace_stacks_clear(struct ptrace_stacks *stacks);
void ptrace_stacks_forget(struct ptrace_stacks *stacks, pid_t pid);

/* Reads the mappings and opens their binaries, if they may have changed. `pc` may be 0. */
void ptrace_stacks_refresh(struct ptrace_stacks *stacks, pid_t pid, pid_t tid, uint64_t pc);

/* Both fill in the user stack of a `sample` that has its pid and tid, and return false if the
 * thread is not as they say. */
bool ptrace_stacks_read_stopped(struct ptrace_stacks *stacks, struct sample *sample);
bool ptrace_stacks_read_asleep(struct ptrace_stacks *stacks, struct sample *sample,
                               bool *is_complete);
