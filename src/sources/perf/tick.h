/* The period that a perf clock really runs at.
 *
 * A clock that ticks once in each sampling period stays in step with any work of that cycle, and
 * sees only one part of it. The kernel can't vary a period, and a change from outside misses the
 * threads that inherited the event. So the clock runs about a tenth faster, at a rate drawn for
 * each recording, and thinning.h drops the surplus at random. Every sample keeps the same weight.
 */
#pragma once

#include <stdint.h>

/* From 87% to 97% of `period_ns`, but no less than the kernel's timers allow. */
uint64_t tick_draw_ns(uint64_t period_ns);
