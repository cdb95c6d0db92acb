/* What a function's instructions say of its frame. `code` is the whole function, from its entry. */
#pragma once

#include "arch/decode.h"

/* How far fp lies above sp at `offset`. False unless that is the same on every path there. */
bool frame_shape_fp_height(const struct instruction_set *isa, struct bytes code, size_t offset,
                           int64_t *height);

/* Whether it may jump to another function, which then returns in its place. */
bool frame_shape_may_tail_call(const struct instruction_set *isa, struct bytes code);
