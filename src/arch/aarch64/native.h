/* What only AArch64 instructions can do. See arch/native.h. */
#pragma once

#include "arch/arch.h"

#define NATIVE_ARCH      (&usp_aarch64)
#define NATIVE_RA_OFFSET 0

static inline uint64_t native_pc_mask(void)
{
    /* XPACLRI clears the signature's bits, and is a no-op on a CPU that signs nothing. Bit 55
     * marks a kernel address, and the byte above it is a tag. */
    register uint64_t lr __asm__("x30") = (1ULL << 55) - 1;
    __asm__("hint #7" : "+r"(lr));
    return lr;
}

static inline __attribute__((always_inline)) void native_snapshot(struct registers *registers)
{
    __asm__ volatile("stp x19, x20, [%0, #8*19]\n"
                     "stp x21, x22, [%0, #8*21]\n"
                     "stp x23, x24, [%0, #8*23]\n"
                     "stp x25, x26, [%0, #8*25]\n"
                     "stp x27, x28, [%0, #8*27]\n"
                     "stp x29, x30, [%0, #8*29]\n"
                     "mov x16, sp\n"
                     "1: adr x17, 1b\n"
                     "stp x16, x17, [%0, #8*31]"
                     :
                     : "r"(registers->value)
                     : "x16", "x17", "memory");
    registers->known = REGISTER_BIT(33) - REGISTER_BIT(19);
}

static inline __attribute__((always_inline)) const uint64_t *native_shadow_stack(void)
{
    /* CHKFEAT clears bit 0 if GCS is on, and is a no-op on a CPU without it. */
    register uint64_t missing __asm__("x16") = 1;
    __asm__ volatile("hint #40" : "+r"(missing));
    const uint64_t *top = NULL;
    if (!missing)
        __asm__ volatile("mrs %0, S3_3_C2_C5_1" : "=r"(top)); /* GCSPR_EL0 */
    return top;
}
