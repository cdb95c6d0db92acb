/* Picks among a clock's ticks, which come faster than samples are due, so that every sample stands
 * for a whole period. eBPF compiles this file too.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `credit_ns` starts at 0, and is shared by all threads. The gaps vary with `random`, since even
 * ones would fall on the same place in each of a run of equal processes. */
static inline bool thinning_keeps(int64_t *credit_ns, uint32_t tick_ns, uint32_t period_ns,
                                  uint32_t random)
{
    *credit_ns += tick_ns;
    if (*credit_ns <= 0)
        return false;
    *credit_ns -= period_ns / 2 + (int64_t)((uint64_t)random * period_ns >> 32);
    return true;
}
