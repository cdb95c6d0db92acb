/* Asks each runtime that can be read from inside. Here a frame's `runtime` counts only those. */
#include "runtimes/self.h"

#define SELF(name) extern const struct self_runtime usp_##name##_self;
#include "runtimes/registry.h"

static const struct self_runtime *const runtimes[] = {
#define SELF(name) &usp_##name##_self,
#include "runtimes/registry.h"
};

enum { COUNT = sizeof runtimes / sizeof(void *) };

bool usp_self_has_runtime(void)
{
    for (unsigned i = 0; i < COUNT; i++)
        if (runtimes[i]->is_present())
            return true;
    return false;
}

void usp_self_walk(struct runtime_walker *walker, void *room)
{
    walker->stack->count = walker->stack->cut_short = 0;
    for (unsigned i = 0; i < COUNT; i++) {
        walker->runtime = i;
        if (runtimes[i]->is_present() && runtimes[i]->walk(walker, room) == RUNTIME_WALK_CUT_SHORT)
            walker->stack->cut_short |= 1U << i;
    }
}

bool usp_self_describe(struct bytes copy, const struct runtime_frame *frame, struct self_call *call)
{
    const struct self_runtime *runtime = runtimes[frame->runtime % COUNT];
    call->runtime = runtime->name;
    return runtime->describe(copy, frame, call);
}

uint64_t usp_self_walk_own(struct own_frames *out)
{
    for (unsigned i = 0; i < COUNT; i++) {
        uint64_t hash = runtimes[i]->walk_own ? runtimes[i]->walk_own(out) : 0;
        for (size_t at = 0; hash && out && at < out->count && at < out->capacity; at++)
            out->frames[at].runtime = i;
        if (hash)
            return hash;
    }
    return 0;
}

bool usp_self_describe_own(const struct own_frame *frame, void *room, struct self_call *call)
{
    call->runtime = runtimes[frame->runtime]->name;
    return runtimes[frame->runtime]->describe_own(frame, room, call);
}

bool usp_self_is_internal(const struct own_frame *frame, uint64_t pc)
{
    return runtimes[frame->runtime]->is_internal(pc);
}
