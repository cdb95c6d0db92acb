/* Draws ticks at random, and keeps the one that is furthest from resonance with common cycles. */
#include "sources/perf/tick.h"

#include <glib.h>

#include "target/clock.h"

enum { DRAWS = 64, LARGEST_DENOMINATOR = 16, SHORTEST_TIMER_NS = 10000 };

/* How far the ratio of the two is from every simple fraction. At p/q, only q phases are seen. */
static double detuning(uint64_t tick_ns, uint64_t cycle_ns)
{
    uint64_t shorter = MIN(tick_ns, cycle_ns), longer = MAX(tick_ns, cycle_ns), least = shorter;
    for (uint64_t q = 1; q <= LARGEST_DENOMINATOR; q++) {
        uint64_t rest = q * longer % shorter;
        least = MIN(least, q * MIN(rest, shorter - rest));
    }
    return (double)least / (double)shorter;
}

uint64_t tick_draw_ns(uint64_t period_ns)
{
    const uint64_t cycles_ns[] = {period_ns,          NS_PER_MS,       10 * NS_PER_MS,
                                  NS_PER_SECOND / 60, 100 * NS_PER_MS, NS_PER_SECOND};
    uint64_t best_ns = 0;
    double best = -1;
    for (int draw = 0; draw < DRAWS; draw++) {
        uint64_t tick_ns = (uint64_t)((double)period_ns * g_random_double_range(0.87, 0.97));
        double worst = 1;
        for (size_t i = 0; i < G_N_ELEMENTS(cycles_ns); i++)
            worst = MIN(worst, detuning(tick_ns, cycles_ns[i]));
        if (worst > best) {
            best = worst;
            best_ns = tick_ns;
        }
    }
    return MAX(best_ns, SHORTEST_TIMER_NS);
}
