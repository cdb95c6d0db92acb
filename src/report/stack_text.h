/* A captured stack as lines of text or as JSON. All is async-signal-safe.
 *
 * docs/logging.md gives the form of a frame's line, which src/cli/filter.c reads back.
 */
#pragma once

#include <unspool/base.h>

#include "arch/step.h"
#include "report/namer.h"
#include "report/writer.h"

/* Its frames' modules must be loaded. */
struct stack {
    const uint64_t *frames; /* frame words */
    size_t depth;
    enum unspool_end end;
};

/* The word to name a frame by, given its caller's. The kernel enters a signal trampoline at its
 * start, so the byte before it belongs to another function. */
static inline uint64_t frame_word_to_name(uint64_t word, uint64_t caller_word)
{
    return word | (caller_word & FRAME_INTERRUPTED);
}

/* Both fold long recursions. Past `max_frames`, they leave out the middle, and say so. */
void usp_put_stack(struct writer *out, struct namer *namer, struct stack stack, size_t max_frames);
void usp_put_stack_json(struct writer *out, struct namer *namer, struct stack stack,
                        size_t max_frames);

/* The parts of usp_put_stack, for frames whose modules may be gone. */
void usp_put_frame(struct writer *out, struct namer *namer, size_t index, uint64_t word,
                   uint32_t module);
void usp_put_stack_end(struct writer *out, enum unspool_end end);
