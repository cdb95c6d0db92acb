/* Known stacks: whole stacks that recur, each as the words that show it is there.
 *
 * A real program's next stack is seldom its last, but the pc and the depth in bytes nearly always
 * tell which earlier one it is. Checking that guess needs no walk, and no search for an id.
 *
 * 1. A known stack is a copy of a remembered one, with its slots counted from sp. So it holds in
 *    any thread and for ever. It is compared in the same order (see recall.h).
 * 2. None ever changes or goes away. Once their 1 MiB is full, other stacks are found by walking.
 * 3. There is one table for stack ids and one for backtraces, each mapped when it is first needed.
 */
#pragma once

#include "capture/capture.h"
#include "capture/tables/remembered.h"

/* Each returns 0 unless the stack from `caller` outwards is a known one. The second stores its
 * return addresses, if they fit, and returns how many. */
uint32_t usp_known_stack_id(const struct caller *caller);
uint32_t usp_known_stack_frames(const struct caller *caller, any_word *frames, size_t capacity);

/* In each, `remembered` is the whole stack from `caller` outwards. The second returns whether it
 * was known already. */
void usp_known_stack_add_id(const struct caller *caller, const struct remembered *remembered,
                            uint32_t id, unsigned repeats);
bool usp_known_stack_add_frames(const struct caller *caller, const struct remembered *remembered);
