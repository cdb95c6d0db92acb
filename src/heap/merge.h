/* Puts an interpreter's frames among the native ones, as nodes of the same tree of stacks. */
#pragma once

#include "capture/capture.h"
#include "heap/process.h"

/* The id of the merged stack from `caller` outwards, or 0 if there is no room for it. Where the
 * interpreted frames can't be placed, it is `native_id`, which keeps the interpreter's own. */
uint32_t usp_heap_merged_stack(struct ledger *ledger, const struct caller *caller,
                               uint32_t native_id);
