/* Locks of one bit, each over a small part of the hooks' private memory. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Null before glibc 2.32. */
extern char libc_single_threaded __asm__("__libc_single_threaded") __attribute__((weak));

static inline bool is_single_threaded(void)
{
    return &libc_single_threaded && libc_single_threaded;
}

enum { LOCK_BIT = 1 };

uint64_t usp_heap_lock_wait(_Atomic uint64_t *word);

/* Returns the word's other bits, which the lock guards too. */
static inline uint64_t lock_take(_Atomic uint64_t *word)
{
    uint64_t value = atomic_load_explicit(word, memory_order_relaxed) & ~(uint64_t)LOCK_BIT;
    if (is_single_threaded() ||
        atomic_compare_exchange_weak_explicit(word, &value, value | LOCK_BIT, memory_order_acquire,
                                              memory_order_relaxed))
        return value;
    return usp_heap_lock_wait(word);
}

static inline void lock_release(_Atomic uint64_t *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}
