/* The events' clock. See clock.h. */
#include "trace/clock.h"

#include <fcntl.h>
#include <string.h>

#include "capture/syscall.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

enum { READINGS = 3 };

bool usp_trace_uses_counter;

/* The kernel uses the counter only once it has found it steady, and equal on every CPU. */
void usp_trace_choose_clock(void)
{
    char source[8] = "";
    long fd = QUIET_SYSCALL(SYS_openat, AT_FDCWD, (long)CLOCK_SOURCE, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    QUIET_SYSCALL(SYS_read, fd, (long)source, sizeof source - 1);
    QUIET_SYSCALL(SYS_close, fd);
    usp_trace_uses_counter = strcmp(source, "tsc\n") == 0;
}

/* An interrupt between the two clocks would skew the rate, so keep the quickest reading. */
struct trace_clock usp_trace_clock(void)
{
    struct trace_clock best = {0};
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < READINGS; i++) {
        uint64_t before = trace_ticks(), ns = nanoseconds_on(CLOCK_MONOTONIC);
        uint64_t taken = trace_ticks() - before;
        if (taken <= least) {
            least = taken;
            best = (struct trace_clock){before + taken / 2, ns};
        }
    }
    return best;
}
