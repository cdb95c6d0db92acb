/* Where the stubs of backtrace and unw_backtrace jump to. */
#pragma once

#include <stdatomic.h>

typedef int backtrace_fn(void **frames, int size);

extern backtrace_fn *_Atomic usp_backtrace, *_Atomic usp_unw_backtrace;
