/* Known stacks: for a stack that has had its id more than once, the words that show it is there.
 *
 * A real program's next stack is seldom its last, but the pc and the depth in bytes nearly always
 * tell which earlier one it is. Checking that guess needs no walk and no search of the table.
 *
 * 1. A known stack is a copy of a remembered one, with its slots counted from sp. So it holds in
 *    any thread and for ever. It is compared in the same order (see tables/recall.h).
 * 2. None ever changes or goes away. Once their 1 MiB is full, other stacks are found by walking.
 */
#pragma once

#include "capture/capture.h"
#include "capture/tables/remembered.h"

/* The id of the stack from `caller` outwards, or 0 if it is not a known one. */
uint32_t usp_known_stack_id(const struct caller *caller);

/* `remembered` is the whole stack from `caller` outwards, and `id` stands for it. */
void usp_known_stack_add(const struct caller *caller, const struct remembered *remembered,
                         uint32_t id);
