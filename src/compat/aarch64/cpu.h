/* AArch64, for the drop-in. See compat/context.h. */
#pragma once

#include <signal.h>
#include <sys/auxv.h>
#include <ucontext.h>

#include "arch/native.h"

#define CONTEXT_SIZE 976

enum {
    COLUMN_SP = 31,
    COLUMN_RA = 30,
    COLUMN_COUNT = 98,
    COLUMN_FIRST_VECTOR = 72, /* d8 */
    SAVED_VECTOR_COUNT = 8,
};

/* A caller that has live matrix registers points TPIDR2_EL0 to where they should be saved. */
static inline bool cpu_has_state_to_unwind(void)
{
    enum { HAS_SME = 1 << 23 };
    uint64_t lazy_save = 0;
    if (getauxval(AT_HWCAP2) & HAS_SME)
        __asm__ volatile("mrs %0, S3_3_C13_C0_5" : "=r"(lazy_save));
    return lazy_save || native_shadow_stack();
}

static inline uint64_t cpu_leave_signal_frame(const ucontext_t *saved, uint64_t *vectors)
{
    const uint8_t *next = (const uint8_t *)saved->uc_mcontext.__reserved;
    for (const struct _aarch64_ctx *record; (record = (const void *)next)->size;
         next += record->size)
        for (int i = 0; record->magic == FPSIMD_MAGIC && i < SAVED_VECTOR_COUNT; i++)
            vectors[i] = (uint64_t)((const struct fpsimd_context *)record)->vregs[8 + i];
    return (uintptr_t)&saved->uc_mcontext;
}
