/* The Perl walk, as eBPF runs it. */
#include "runtimes/perl/walk.h"

RUNTIME_PER_CPU(perl_walks, struct perl_walk);

RUNTIME_INLINE enum runtime_walk_end perl_walk_in_kernel(struct runtime_walker *runtime)
{
    struct perl_walk *walk = runtime_value(&perl_walks);
    return walk ? perl_walk(runtime, walk) : RUNTIME_WALK_CUT_SHORT;
}

#define RUNTIME_PROCESS struct perl_process
#define RUNTIME_WALK    perl_walk_in_kernel
