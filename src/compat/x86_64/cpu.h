/* x86-64, for the drop-in. See compat/context.h. */
#pragma once

#include <ucontext.h>

#include "arch/native.h"

#define CONTEXT_SIZE 256

enum {
    COLUMN_SP = 7,
    COLUMN_RA = 16,
    COLUMN_COUNT = 18,
    COLUMN_FIRST_VECTOR = 0,
    SAVED_VECTOR_COUNT = 0,
};

static inline bool cpu_has_state_to_unwind(void)
{
    return native_shadow_stack();
}

static inline uint64_t cpu_leave_signal_frame(const ucontext_t *saved, uint64_t *vectors)
{
    (void)vectors;
    return saved->uc_mcontext.gregs[REG_RSP];
}
