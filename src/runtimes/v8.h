/* V8's built-in functions: code that its compiler generated when node or Chrome was built. It lies
 * in the binary, but has no CFI and keeps to no ABI, so it is walked as generated code.
 */
#pragma once

#include "rules/unwind_info.h"

/* Marks them in `info`, which must have its index, if the binary has V8 in it. */
void usp_v8_find_built_ins(struct unwind_info *info);
