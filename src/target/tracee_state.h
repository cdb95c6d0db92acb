/* What a walk needs of a thread that stands still: its registers and its memory. */
#pragma once

#include <sys/types.h>

#include "arch/arch.h"
#include "target/page_cache.h"

struct thread_state {
    struct registers registers;
    uint64_t thread_pointer; /* fs_base or tpidr_el0; 0 if unknown */
    uint64_t signature_mask; /* the bits of a return address that pointer authentication takes */
};

/* From registers in the layout of NT_PRSTATUS. False if they are too few, as a 32-bit thread's are.
 * AArch64 keeps the two other fields elsewhere, so they are left as they were. */
bool thread_state_decode(const struct arch *arch, struct bytes user_regs,
                         struct thread_state *state);

enum state_result { STATE_READ, STATE_32_BIT, STATE_UNAVAILABLE };

enum state_result tracee_stopped_state(pid_t tid, struct thread_state *state);

/* The pc and sp alone, of a thread that sleeps in the kernel. It need not be stopped. */
enum state_result tracee_sleeping_state(pid_t tid, struct thread_state *state);

/* Points `cache` at the thread's memory. */
void tracee_open_memory(pid_t tid, struct page_cache *cache);
