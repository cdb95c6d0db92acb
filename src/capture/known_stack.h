/* Known stacks: for a stack that has had its id more than once, the words that prove it is there.
 *
 * A real program's next stack is seldom its last, but the pc and the depth in bytes nearly always
 * tell which earlier one it is. Checking that guess needs no walk and no search of the table.
 *
 * 1. A proof is a remembered stack (see remembered.h), frozen, with its slots counted from sp. So
 *    it holds in any thread and for ever.
 * 2. Proofs never change or go away. Once their 1 MiB is full, other stacks are found by walking.
 */
#pragma once

#include "capture/capture.h"
#include "capture/remembered.h"

/* The id of the stack from `caller` outwards, or 0 if it is not a known one. */
uint32_t usp_known_stack_id(const struct caller *caller);

/* `remembered` is the whole stack from `caller` outwards, and `id` stands for it. */
void usp_known_stack_add(const struct caller *caller, const struct remembered *remembered,
                         uint32_t id);
