/* Walks a raw sample, or checks a walked one against the mappings of its moment. */
#include "sampler/user_stack.h"

#include "arch/native.h"
#include "target/procfs.h"

static const char *end_reason(enum unspool_end end)
{
    return end == UNSPOOL_END_WHOLE ? NULL : unspool_end_name(end);
}

/* The kernel walked with the mappings that we last gave it. Where code has been replaced since, it
 * has followed the wrong rule, so that frame is the last that can be believed. */
static const char *check_walked(struct walked_stack *stack, const struct layout *layout,
                                uint64_t generation)
{
    for (size_t i = 0; layout->generation != generation && i < stack->depth; i++) {
        const struct mapping *mapping = layout_find(layout, frame_word_lookup_pc(stack->frames[i]));
        if (!mapping || mapping->generation > generation) {
            stack->depth = i + (mapping != NULL);
            return "its code had just been replaced";
        }
    }
    return end_reason(stack->end);
}

/* The kernel follows frame pointers knowing nothing of the code, so they may lead anywhere. */
static const char *check_chain(struct walked_stack *stack, const struct layout *layout)
{
    for (size_t i = 0; i < stack->depth; i++) {
        uint64_t pc = frame_word_lookup_pc(stack->frames[i]);
        const struct mapping *mapping = layout_find(layout, pc);
        const struct unwind_info *info =
            mapping && mapping->binary ? binary_unwind_info(mapping->binary) : NULL;
        if (!mapping) {
            stack->depth = MAX(i, 1);
            break;
        }
        if (i + 1 == stack->depth && info &&
            usp_unwind_info_rule(info, pc - mapping->bias).kind == RULE_END)
            return NULL;
    }
    return end_reason(stack->end);
}

/* A prologue or epilogue of JIT code can only be told by its instructions, which are in no file and
 * not in the sample. Unlike the stack, they are nearly always still there. */
static bool read_beyond_copy(void *context, uint64_t address, void *out, size_t size)
{
    const struct sample *sample = context;
    return bytes_copy(sample->outer_stack, address - sample->outer_address, out, size) ||
           (address == sample->registers->value[NATIVE_ARCH->pc] &&
            process_read(sample->tid, address, out, size));
}

const char *user_stack_find(const struct sample *sample, const struct layout *layout,
                            bool frame_pointers, struct walked_stack *stack)
{
    if (sample->user == USER_STACK_WALKED) {
        *stack = sample->walked;
        return frame_pointers ? check_chain(stack, layout)
                              : check_walked(stack, layout, sample->generation);
    }
    struct memory memory = *sample->memory;
    if (!memory.read) {
        memory.read = read_beyond_copy;
        memory.context = (void *)sample;
    }
    layout_walk(layout, sample->registers, &memory,
                frame_pointers ? WALK_FRAME_POINTERS : WALK_FAST, stack, USER_STACK_MAX_DEPTH);
    const struct mapping *last =
        layout_find(layout, frame_word_lookup_pc(stack->frames[stack->depth - 1]));
    if (stack->end != UNSPOOL_END_WHOLE && last && last->path && !last->binary)
        return "a binary that was gone, or that we may not read";
    return end_reason(stack->end);
}
