/* From a place in bytecode or machine code to the calls that are active there. */
#pragma once

#include "runtimes/runtime.h"
#include "runtimes/v8/heap.h"

#define V8_NO_POSITION UINT32_MAX

struct v8_place {
    size_t count;
    enum runtime_tier tier;
    bool is_confirmed; /* the code is the function's */
    bool is_complete;  /* no inlined call can be missing */
    struct v8_call {
        uint64_t shared;
        uint32_t position;      /* in its script */
    } calls[RUNTIME_MAX_CALLS]; /* innermost first */
};

/* For a frame of a function. It gives at least that function, with no position. */
void v8_find_place(struct v8_heap *heap, const struct runtime_frame *frame, struct v8_place *place);
