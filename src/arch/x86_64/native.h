/* What only x86-64 instructions can do. See arch/native.h. */
#pragma once

#include "arch/arch.h"

#define NATIVE_ARCH      (&usp_x86_64)
#define NATIVE_RA_OFFSET 8

static inline uint64_t native_pc_mask(void)
{
    return UINT64_MAX;
}

static inline __attribute__((always_inline)) void native_snapshot(struct registers *registers)
{
    __asm__ volatile("mov %%rbx, 8*3(%0)\n"
                     "mov %%rbp, 8*6(%0)\n"
                     "mov %%rsp, 8*7(%0)\n"
                     "mov %%r12, 8*12(%0)\n"
                     "mov %%r13, 8*13(%0)\n"
                     "mov %%r14, 8*14(%0)\n"
                     "mov %%r15, 8*15(%0)\n"
                     "1: lea 1b(%%rip), %%rax\n"
                     "mov %%rax, 8*16(%0)"
                     :
                     : "r"(registers->value)
                     : "rax", "memory");
    registers->known = usp_x86_64.callee_saved | REGISTER_BIT(7) | REGISTER_BIT(16);
}

static inline __attribute__((always_inline)) const uint64_t *native_shadow_stack(void)
{
    /* Where CET is off or unknown, this is a no-op. */
    const uint64_t *top = NULL;
    __asm__ volatile("rdsspq %0" : "+r"(top));
    return top;
}
