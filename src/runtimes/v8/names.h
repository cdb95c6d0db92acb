/* Names the frames that walk.h finds. */
#pragma once

#include "runtimes/runtime.h"
#include "runtimes/v8/heap.h"

/* As a runtime's describe(). */
size_t v8_describe(struct v8_heap *heap, const struct runtime_frame *frame,
                   struct runtime_call *calls);
