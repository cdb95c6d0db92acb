/* The walk over PHP's chain of frames. A frame's `code` is the id of a site, or 0. */
#pragma once

#include "runtimes/php/names.h"

RUNTIME_INLINE bool php_read_function(struct php_walker *walker)
{
    struct php_walk *walk = walker->walk;
    struct php_function *function = &walk->function;
    function->file = 0;
    if (!runtime_read(walker->runtime, walk->frame.function, function,
                      offsetof(struct php_function, common)))
        return false;
    return function->type == PHP_INTERNAL_FUNCTION ||
           ((function->type == PHP_USER_FUNCTION || function->type == PHP_EVAL_CODE) &&
            runtime_read(walker->runtime, walk->frame.function, function, sizeof *function));
}

/* The interpreter stores its op in the frame only before it calls out. */
RUNTIME_INLINE void php_take_live_op(struct php_walker *walker, uint64_t frame_address)
{
    uint64_t frame, op;
    if (runtime_register(walker->runtime, PHP_FRAME_REGISTER, &frame) && frame == frame_address &&
        runtime_register(walker->runtime, PHP_OP_REGISTER, &op) &&
        php_owns_op(&walker->walk->function, op))
        walker->walk->frame.op = op;
}

static long php_reverse_chain(uint32_t index, struct php_walker *walker)
{
    struct runtime_walker *runtime = walker->runtime;
    struct runtime_frame *first = runtime_frame_at(runtime, walker->walk->chain_start + index);
    struct runtime_frame *last = runtime_frame_at(runtime, runtime->stack->count - 1 - index);
    uint64_t code = first->code;
    first->code = last->code;
    last->code = code;
    return 0;
}

/* One placeholder stands for all the generators that wait in a `yield from`. They are linked from
 * the outermost to the one that runs. Returns the next one's frame, or 0 once they are in order. */
RUNTIME_INLINE uint64_t php_next_delegator(struct php_walker *walker)
{
    struct php_walk *walk = walker->walk;
    uint64_t generator = walk->generator;
    walk->generator = runtime_word(walker->runtime, generator + PHP_GENERATOR_DELEGATE);
    if (walk->generator)
        return runtime_word(walker->runtime, generator + PHP_GENERATOR_FRAME);
    runtime_loop((walker->runtime->stack->count - walk->chain_start) / 2, php_reverse_chain,
                 walker);
    return 0;
}

/* Of the frame at `address`, which is in `walk->frame`. */
RUNTIME_INLINE bool php_push(struct php_walker *walker, uint64_t address)
{
    struct php_walk *walk = walker->walk;
    const struct php_frame *frame = &walk->frame;
    const struct php_function *function = &walk->function;
    bool is_repeated = frame->function == walk->last_function;
    if (!is_repeated && !php_read_function(walker))
        return false;
    bool is_internal = function->type == PHP_INTERNAL_FUNCTION;
    if (!is_internal && !walk->last_function)
        php_take_live_op(walker, address);
    walk->last_function = frame->function;
    if (is_internal && !function->name) /* the bottom of a fiber */
        return true;
    if (!is_repeated || frame->op != walk->last_op || !function->name)
        walk->last_site = php_site(walker);
    walk->last_op = frame->op;
    bool is_entry = !is_internal && !walk->generator && (frame->flags & PHP_FRAME_IS_TOP);
    return runtime_push(walker->runtime,
                        (struct runtime_frame){.code = walk->last_site,
                                               .flags = is_entry ? RUNTIME_FRAME_ENTRY : 0});
}

static long php_take_frame(uint32_t index, struct php_walker *walker)
{
    (void)index;
    struct php_walk *walk = walker->walk;
    const struct php_frame *frame = &walk->frame;
    uint64_t address = walk->generator ? php_next_delegator(walker) : walk->next;
    if (!address)
        return !walk->next;
    if (!runtime_read(walker->runtime, address, &walk->frame, sizeof walk->frame) ||
        (frame->function && !php_push(walker, address))) {
        walk->has_failed = true;
        return 1;
    }
    if (walk->generator)
        return 0;
    walk->next = frame->caller;
    if (!frame->function && address == frame->object + PHP_GENERATOR_PLACEHOLDER) {
        walk->generator = frame->object;
        walk->chain_start = walker->runtime->stack->count;
    }
    return 0;
}

RUNTIME_INLINE enum runtime_walk_end php_walk(struct runtime_walker *runtime, struct php_walk *walk)
{
    const struct php_process *process = runtime->process;
    struct php_walker walker = {runtime, walk};
    walk->globals = process->globals + runtime->base;
    walk->seed = process->hash_seed ^ runtime->identity;
    walk->next = runtime_word(runtime, walk->globals + PHP_CURRENT_FRAME);
    walk->generator = walk->last_function = 0;
    walk->has_failed = false;
    runtime_loop(2 * RUNTIME_MAX_FRAMES, php_take_frame, &walker);
    return walk->has_failed || walk->next || walk->generator ? RUNTIME_WALK_CUT_SHORT
                                                             : RUNTIME_WALK_WHOLE;
}
