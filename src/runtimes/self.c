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
