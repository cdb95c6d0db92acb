/* Finds the recursions that logs, crash reports and dumps fold. Async-signal-safe. */
#pragma once

#include <stdint.h>
#include <string.h>

enum { MAX_RECURSION_PERIOD = 32 };

/* `length` frames that only repeat the `period` frames before them. */
struct repeat {
    size_t length, period;
};

/* The whole cycles that start at frame `at`, after `shown` cycles. Its length is 0 if the repeat is
 * shorter than `least` frames. Frames are words or pointers, and equal ones have equal bytes. */
static inline struct repeat repeat_at(const void *frames, size_t depth, size_t at, size_t shown,
                                      size_t least)
{
    const uint64_t *words = frames;
    for (size_t period = 1;
         depth - at >= least && period <= MAX_RECURSION_PERIOD && period * shown <= at; period++) {
        size_t end = at - period * (shown - 1);
        while (end < depth && memcmp(&words[end], &words[end - period], sizeof *words) == 0)
            end++;
        if (end >= at + least && end - at >= period)
            return (struct repeat){(end - at) / period * period, period};
    }
    return (struct repeat){0};
}
