/* The calls at a return address in Maglev's code, where it has no table of positions. */
#pragma once

#include "runtimes/v8/heap.h"

struct v8_resumption {
    uint32_t literal; /* the function's index among the code's literals */
    int32_t bytecode_offset;
};

/* The index of the deoptimisation entry of the call that returns to `offset`, or -1. `safepoints`
 * is the address of the table that follows the instructions. */
int64_t v8_find_safepoint(struct v8_heap *heap, uint64_t safepoints, uint32_t offset);

/* The interpreted frames of the translation at `start`, outermost first. Returns how many, or 0. */
size_t v8_read_translation(struct bytes translations, uint32_t start, struct v8_resumption *frames,
                           size_t capacity);
