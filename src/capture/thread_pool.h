/* Blocks of memory that threads own for as long as they live. Async-signal-safe.
 *
 * 1. A block is never unmapped, so any thread may go through them all.
 * 2. A dead thread's block goes, as it was left, to a new thread. That needs no destructor, so it
 *    works in a dying thread and inside malloc.
 * 3. After a fork, the parent's blocks stay as they are and go to nobody.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h> /* for __GLIBC__ */

/* Dynamic TLS may call malloc on glibc. On musl it never does, and static TLS can't be dlopened. */
#ifdef __GLIBC__
#define SIGNAL_SAFE_TLS __thread __attribute__((tls_model("initial-exec")))
#else
#define SIGNAL_SAFE_TLS __thread
#endif

enum { THREAD_BLOCK_OVERHEAD = 64 };

struct thread_pool {
    size_t block_size; /* with THREAD_BLOCK_OVERHEAD, best a whole number of pages */
    struct thread_block *_Atomic newest, *_Atomic next_to_check;
};

/* A block for the calling thread to keep in its TLS: zeroed if new. NULL if memory ran out. */
void *usp_thread_pool_claim(struct thread_pool *pool);

/* The block after `block`, or the first if that is NULL. NULL after the last. */
void *usp_thread_pool_next(struct thread_pool *pool, void *block);
