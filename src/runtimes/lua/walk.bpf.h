/* The Lua walk, as eBPF runs it. */
#include "runtimes/lua/walk.h"

RUNTIME_PER_CPU(lua_walks, struct lua_walk);

RUNTIME_INLINE enum runtime_walk_end lua_walk_in_kernel(struct runtime_walker *runtime)
{
    struct lua_walk *walk = runtime_value(&lua_walks);
    return walk ? lua_walk(runtime, walk) : RUNTIME_WALK_CUT_SHORT;
}

#define RUNTIME_PROCESS struct lua_process
#define RUNTIME_WALK    lua_walk_in_kernel
