/* Stack ids. Each remembered frame keeps the id of the stack from there outwards, so only the
 * frames that are new since the last capture are looked up in the table.
 */
#include <unspool.h>

#include "capture/engine.h"
#include "capture/stack_table.h"

enum { MAX_ID_FRAMES = 1 << 16 };

/* On a remembered id, this spares a look at the table. */
#define ID_IS_ISSUED (1U << 31)

static uint32_t intern(struct remembered *remembered, const any_word *frames,
                       struct capture_result result)
{
    /* The outermost frames are the remembered ones, and of those the outermost have ids. */
    size_t shared = remembered && result.end == UNSPOOL_END_WHOLE ? result.remembered_count : 0;
    size_t depth = shared ? REMEMBERED_FRAMES - remembered->first_id : 0;
    depth = depth < shared ? depth : shared;
    uint32_t id = depth ? remembered->ids[REMEMBERED_FRAMES - depth] & ~ID_IS_ISSUED
                        : usp_stack_table_root(result.end);
    while (depth++ < result.count) {
        /* How a frame was found is no part of what a stack is. */
        id = usp_stack_table_add(id, frames[result.count - depth] & ~FRAME_INFERRED);
        if (depth <= shared) {
            remembered->first_id = REMEMBERED_FRAMES - depth;
            remembered->ids[remembered->first_id] = id;
        }
    }
    usp_stack_table_issue(id);
    if (id && shared && shared == result.count)
        remembered->ids[remembered->first] |= ID_IS_ISSUED;
    return id;
}

/* For a stack too deep for the thread's buffer, or a capture that interrupts another. */
static __attribute__((noinline)) uint32_t intern_with_own_buffer(struct remembered *remembered,
                                                                 const struct caller *caller)
{
    size_t size = MAX_ID_FRAMES * sizeof(uint64_t);
    any_word *frames = usp_memory_map(size);
    if (!frames)
        return 0;
    uint32_t id =
        intern(remembered, frames,
               capture_from_caller(remembered, caller, frames, MAX_ID_FRAMES, WORD_MASK_ALL));
    usp_memory_unmap(frames, size);
    return id;
}

static inline __attribute__((always_inline)) uint32_t id_with(struct remembered *remembered,
                                                              const struct caller *caller)
{
    struct capture_result result = capture_from_caller(remembered, caller, remembered->fresh.words,
                                                       REMEMBERED_FRAMES, WORD_MASK_ALL);
    if (result.end == UNSPOOL_END_FULL)
        return intern_with_own_buffer(remembered, caller);
    if (result.count && result.count == result.remembered_count &&
        remembered->first_id <= remembered->first &&
        (remembered->ids[remembered->first] & ID_IS_ISSUED))
        return remembered->ids[remembered->first] & ~ID_IS_ISSUED;
    return intern(remembered, remembered->fresh.words, result);
}

uint32_t usp_stack_id_from(const struct caller *caller)
{
    struct remembered *remembered = remembered_hold();
    uint32_t id = remembered ? id_with(remembered, caller) : intern_with_own_buffer(NULL, caller);
    remembered_release(remembered);
    return id;
}

CAPTURE_ENTRY uint32_t unspool_stack_id(void)
{
    return usp_stack_id_from(&THIS_CALLER());
}

int unspool_stack_frames(uint32_t id, void **frames, int size)
{
    int count = 0;
    for (struct stack_node node; count < size && usp_stack_table_get(id, &node) && node.depth;
         id = node.caller)
        frames[count++] = (void *)frame_word_pc(node.frame);
    return count;
}
