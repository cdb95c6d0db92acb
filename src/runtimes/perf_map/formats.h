/* The two files in which a JIT compiler names its code for perf. Both are read as they grow, so
 * each reader leaves an unfinished record for next time.
 */
#pragma once

#include "image/bytes.h"

struct jit_code {
    uint64_t start, size;
    struct bytes name;     /* empty for code that has moved */
    uint64_t moved_from;   /* its old start */
    uint64_t time_ns;      /* by CLOCK_MONOTONIC; 0 if the file does not say */
    struct bytes eh_frame; /* if this is set, nothing else is: it is for the next code loaded */
};

/* A jitdump's .eh_frame is written as if it lay just after its code. */
static inline uint64_t jitdump_eh_frame_address(uint64_t start, uint64_t size)
{
    return start + ((size + 7) & -8ULL);
}

/* Takes the next whole line of a perf map, "START SIZE NAME" in hex, skipping any other. */
bool usp_perf_map_next(struct reader *text, struct jit_code *code);

struct jitdump {
    uint64_t unread; /* what is left of the last record, which is machine code or of no use */
    bool has_header, has_own_clock, is_damaged;
};

/* Takes the next record that loads, moves or describes code. `dump` starts as zeros. */
bool usp_jitdump_next(struct jitdump *dump, struct reader *file, struct jit_code *code);
