/* A captured stack as lines of text or as JSON. All is async-signal-safe. */
#pragma once

#include <unspool/base.h>

#include "report/namer.h"

/* Its frames' modules must be loaded. */
struct stack {
    const uint64_t *frames; /* frame words */
    size_t depth;
    enum unspool_end end;
};

/* Both fold long recursions. Past `max_frames`, they leave out the middle, and say so. */
void usp_put_stack(struct writer *out, struct namer *namer, struct stack stack, size_t max_frames);
void usp_put_stack_json(struct writer *out, struct namer *namer, struct stack stack,
                        size_t max_frames);

/* As text. Its frames' modules may have been unloaded. */
void usp_put_stack_of_id(struct writer *out, struct namer *namer, uint32_t id);
