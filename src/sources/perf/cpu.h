/* All that the perf and eBPF samplers know of the CPU that they are built for. */
#pragma once

#include "arch/native.h"

#if defined(__x86_64__)

/* The DWARF number of each register in a perf sample, which lists them in the order of the mask:
 * ax bx cx dx si di bp sp ip, and r8 to r15. */
#define PERF_REGISTER_MASK UINT64_C(0xff01ff)
#define PERF_REGISTER_NUMBERS                                    \
    {                                                            \
        0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15 \
    }

/* struct pt_regs starts as user_regs_struct does. A thread is 64-bit if word & mask == value. */
#define SAVED_REGISTER_WORDS 21
#define MODE_WORD            17 /* cs */
#define MODE_MASK            0xffff
#define MODE_64_BIT          0x33

/* For a thread that is in the kernel. On the way in, rax gets -ENOSYS. */
static inline bool may_be_in_exec(const struct registers *registers)
{
    return registers->value[0] == (uint64_t)-38;
}

#else

/* x0 to x30, sp and pc. */
#define PERF_REGISTER_MASK ((UINT64_C(1) << 33) - 1)
#define PERF_REGISTER_NUMBERS                                                                     \
    {                                                                                             \
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, \
            25, 26, 27, 28, 29, 30, 31, 32                                                        \
    }

#define SAVED_REGISTER_WORDS 34
#define MODE_WORD            33 /* pstate */
#define MODE_MASK            0x10
#define MODE_64_BIT          0

/* x8 holds the number of execve or execveat. */
static inline bool may_be_in_exec(const struct registers *registers)
{
    return registers->value[8] == 221 || registers->value[8] == 281;
}

#endif
