/* V8's built-in functions: code that its compiler generated when node or Chrome was built. It lies
 * in the binary, but has no CFI and keeps frame pointers, as JIT code does.
 */
#pragma once

#include "rules/unwind_info.h"

struct v8_runtime {
    struct runtime runtime; /* for the binary's unwind_info */
    uint64_t start;
    struct bytes code;
};

/* False unless the binary has V8 in it. `info` must have its index. There is nothing to close. */
bool usp_v8_runtime_open(struct v8_runtime *v8, const struct unwind_info *info);
