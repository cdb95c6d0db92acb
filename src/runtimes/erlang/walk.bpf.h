/* Erlang's step, as eBPF runs it. */
#include "runtimes/erlang/walk.h"

#define RUNTIME_PROCESS struct runtime_ranges
#define RUNTIME_STEP    erlang_step
