/* The CPython walk, as eBPF runs it. */
#include "runtimes/python/walk.h"

RUNTIME_PER_CPU(python_walks, struct python_walk);
RUNTIME_PER_CPU(python_copies, struct python_code);
RUNTIME_SHARED(python_hints, struct python_hints);

RUNTIME_INLINE enum runtime_walk_end python_walk_in_kernel(struct runtime_walker *runtime)
{
    struct python_walker walker = {runtime, runtime_value(&python_walks),
                                   runtime_value(&python_copies), runtime_value(&python_hints)};
    if (!walker.walk || !walker.code || !walker.hints)
        return RUNTIME_WALK_CUT_SHORT;
    return python_walk(&walker, runtime->process);
}

#define RUNTIME_PROCESS struct python_process
#define RUNTIME_WALK    python_walk_in_kernel
