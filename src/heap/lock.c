/* Waiting for a lock. */
#include "heap/lock.h"

#include <time.h>

#include "capture/syscall.h"

enum { SPINS = 200, YIELDS = 20, SLEEP_NS = 50000 };

uint64_t usp_heap_lock_wait(_Atomic uint64_t *word)
{
    for (unsigned tries = 0;; tries++) {
        uint64_t value = atomic_load_explicit(word, memory_order_relaxed);
        if (!(value & LOCK_BIT) && atomic_compare_exchange_weak(word, &value, value | LOCK_BIT))
            return value;
        /* A real-time thread that yields still keeps the CPU from a holder of lower priority. */
        if (tries >= SPINS + YIELDS)
            QUIET_SYSCALL(SYS_nanosleep, (long)&(struct timespec){0, SLEEP_NS});
        else if (tries >= SPINS)
            QUIET_SYSCALL(SYS_sched_yield, 0);
    }
}
