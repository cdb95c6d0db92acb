/* The frames of a virtual thread that are still on the heap. eBPF compiles this file too.
 *
 * A virtual thread comes back a few frames at a time. The last of those returns to a barrier, and
 * its callers wait in a list of stack chunks. They lie there as on a stack, except that an
 * interpreted frame's pointers count words from where they are kept, or from its frame pointer.
 * After the last chunk, the walk goes on from the ContinuationEntry on the carrier's stack.
 */
#pragma once

#include "runtimes/hotspot/evidence.h"

/* A ContinuationEntry, which is all of the frame of Continuation.enterSpecial but its record. */
enum { HOTSPOT_ENTRY_PARENT = 8, HOTSPOT_ENTRY_CONTINUATION = 16, HOTSPOT_ENTRY_SIZE = 64 };

struct hotspot_entry_search {
    struct runtime_walker *walker;
    struct hotspot_step *step;
    uint64_t entry;
    bool is_found;
};

static long hotspot_find_entry(uint32_t turn, struct hotspot_entry_search *search)
{
    uint64_t parent = 1;
    search->entry += turn ? 16 : 0;
    runtime_read_stack(search->walker, search->entry + HOTSPOT_ENTRY_PARENT, &parent);
    search->is_found =
        (!parent || parent - search->entry < INT32_MAX) &&
        hotspot_try(search->walker, search->step, search->entry + HOTSPOT_ENTRY_SIZE + 16, true);
    return search->is_found;
}

/* Sets `step->caller` to the top frame of the first chunk from there that has any, or else to the
 * entry's frame, whose pc is the barrier's. */
RUNTIME_INLINE bool hotspot_enter_chunk(struct runtime_walker *walker, struct hotspot_step *step,
                                        uint64_t chunk)
{
    const struct hotspot_process *process = walker->process;
    const struct hotspot_continuations *layout = &process->continuations;
    uint64_t *carry = walker->carry;
    for (int empty = 0; chunk; chunk = hotspot_follow(walker, chunk + layout->parent)) {
        uint64_t sp = (uint32_t)runtime_word(walker, chunk + layout->sp);
        uint64_t size = (uint32_t)runtime_word(walker, chunk + layout->size);
        uint64_t bottom = (uint32_t)runtime_word(walker, chunk + layout->bottom);
        if (layout->counts_from_end)
            bottom = size - bottom;
        if (!size || bottom > size || empty++ == 2)
            return false;
        if (sp >= bottom)
            continue;
        carry[HOTSPOT_CHUNK] = chunk;
        carry[HOTSPOT_CHUNK_END] = chunk + layout->stack + bottom * 8;
        step->caller_record = chunk + layout->stack + sp * 8 - 16;
        return hotspot_propose(walker, step, step->caller_record + 16, true);
    }
    carry[HOTSPOT_CHUNK] = 0;
    step->caller = (struct frame){.pc = layout->return_barrier, .sp = carry[HOTSPOT_ENTRY]};
    return true;
}

/* For the innermost frame in the code cache. Continuation.doYield calls the JVM from a frame of two
 * words. From 25 on, so may any frame that waits for a monitor. */
RUNTIME_INLINE bool hotspot_may_be_freezing(const struct hotspot_process *process,
                                            const struct hotspot_step *step)
{
    uint16_t kind = step->pushed.kind;
    if (kind == HOTSPOT_INTERPRETED)
        return process->version >= 25 && !step->frame.interrupted && step->method.code_size;
    if (kind == HOTSPOT_STUB)
        return process->version >= 25 && !step->frame.interrupted && step->blob.frame_size;
    return step->blob.frame_size == 16;
}

/* Mends `step->caller` if the step has come to the barrier, or was within a chunk. */
RUNTIME_INLINE bool hotspot_follow_continuation(struct runtime_walker *walker,
                                                struct hotspot_step *step)
{
    enum { MAX_ARGUMENT_PAIRS = 8, LOCALS = 56 };
    const struct hotspot_process *process = walker->process;
    const struct hotspot_continuations *layout = &process->continuations;
    uint64_t *carry = walker->carry, chunk = carry[HOTSPOT_CHUNK], reference = 0;
    if (chunk) {
        uint64_t fp = step->frame.fp, end = step->caller.sp + 16;
        if (hotspot_is_interpreted(process, step->frame.pc))
            end = fp + runtime_word(walker, fp - LOCALS) * 8 + 8;
        reference = end >= carry[HOTSPOT_CHUNK_END] ? chunk + layout->parent : 0;
    } else if (step->caller.pc == layout->return_barrier) {
        /* The arguments that the last frame was given on the stack lie below the entry. */
        struct hotspot_entry_search search = {walker, step, (step->caller.sp + 15) & ~15ULL, false};
        if (!layout->tail || walker->is_late || carry[HOTSPOT_MAY_BE_FREEZING])
            return false;
        runtime_loop(MAX_ARGUMENT_PAIRS, hotspot_find_entry, &search);
        if (!search.is_found ||
            !runtime_read_stack(walker, search.entry + HOTSPOT_ENTRY_CONTINUATION, &reference))
            return false;
        carry[HOTSPOT_ENTRY] = search.entry;
        reference += layout->tail;
        /* The barrier would not be there if nothing were left. */
        if (!hotspot_follow(walker, reference))
            return false;
    }
    if (reference && !hotspot_enter_chunk(walker, step, hotspot_follow(walker, reference)))
        return false;
    if (carry[HOTSPOT_CHUNK] && hotspot_is_interpreted(process, step->caller.pc))
        step->caller.fp = step->caller_record + step->caller.fp * 8;
    return true;
}
