/* Where a frame's code lies, as logs, crash reports and dumps all write it, so that it can be named
 * later and elsewhere. docs/logging.md gives the form, and src/dump/filter/filter.c reads it back.
 */
#pragma once

#include "arch/step.h"
#include "report/writer.h"

struct frame_place {
    struct bytes path; /* empty outside any binary, and then so is the rest */
    uint64_t address;  /* what to look up in the file: for a return address, the byte before */
    struct bytes build_id;
    uint32_t layout_sum; /* stands in for a missing build id */
};

/* The word to name a frame by, given its caller's. The kernel enters a signal trampoline at its
 * start, so the byte before it belongs to another function. */
static inline uint64_t frame_word_to_name(uint64_t word, uint64_t caller_word)
{
    return word | (caller_word & FRAME_INTERRUPTED);
}

/* " (PATH+0xADDRESS) (BuildId: ID)". Async-signal-safe. */
static inline void put_place(struct writer *out, struct frame_place place)
{
    usp_put(out, " (%t+%x)", place.path, place.address);
    if (place.build_id.size)
        usp_put(out, " (BuildId: %b)", place.build_id);
    else
        usp_put(out, " (Layout: %h)", (uint64_t)place.layout_sum);
}
