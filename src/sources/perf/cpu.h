/* All that the perf and eBPF samplers know of the CPU that they are built for. */
#pragma once

#include "arch/native.h"

#if defined(__x86_64__)

/* ax bx cx dx si di bp sp ip, and r8 to r15. */
#define PERF_REGISTER_MASK UINT64_C(0xff01ff)

/* struct pt_regs starts as user_regs_struct does. A thread is 64-bit if word & mask == value. */
#define SAVED_REGISTER_WORDS 21
#define MODE_WORD            17 /* cs */
#define MODE_MASK            0xffff
#define MODE_64_BIT          0x33

#else

/* x0 to x30, sp and pc. */
#define PERF_REGISTER_MASK ((UINT64_C(1) << 33) - 1)

#define SAVED_REGISTER_WORDS 34
#define MODE_WORD            33 /* pstate */
#define MODE_MASK            0x10
#define MODE_64_BIT          0

#endif
