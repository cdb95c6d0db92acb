/* The ways to capture that need no tables. Each stores frame words, as the engine does. */
#pragma once

#include "capture/tables/engine.h"

struct capture_result usp_capture_by_frame_pointers(struct capture_request request,
                                                    struct frame first);

/* `top` is an entry of a hardware shadow stack. Storing starts with `first`, which is the first
 * entry that has its pc or, if it was interrupted, the frame after the first signal's token. */
struct capture_result usp_capture_by_shadow_stack(struct capture_request request,
                                                  const struct arch *arch, const uint64_t *top,
                                                  struct frame first);
