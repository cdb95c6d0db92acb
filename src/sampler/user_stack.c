/* Walks a raw sample, or checks a walked one against the mappings of its moment. */
#include "sampler/user_stack.h"

#include "arch/native.h"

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

enum { MOST_INTERRUPTED_JIT_FRAMES = 4 };

/* A prologue or epilogue of JIT code can only be told by its instructions. Those at the pcs of
 * interrupted frames are all that is read from the process, whose stack has moved on. */
struct copy_reader {
    const struct sample *sample;
    const struct layout *layout;
    struct jit_pages *jit;
    uint64_t pcs[MOST_INTERRUPTED_JIT_FRAMES];
    size_t pc_count;
    uint64_t unread_pc;
};

static bool is_jit_code(const struct layout *layout, uint64_t address)
{
    const struct mapping *mapping = layout_find(layout, address);
    return mapping && !mapping->path;
}

static bool may_read(const struct copy_reader *reader, uint64_t address)
{
    for (size_t i = 0; i < reader->pc_count; i++)
        if (reader->pcs[i] == address)
            return true;
    return false;
}

static bool read_beyond_copy(void *context, uint64_t address, void *out, size_t size)
{
    struct copy_reader *reader = context;
    const struct sample *sample = reader->sample;
    if (bytes_copy(sample->outer_stack, address - sample->outer_address, out, size))
        return true;
    if (!may_read(reader, address) || !is_jit_code(reader->layout, address + size - 1))
        return false;
    bool found = jit_pages_read(reader->jit, reader->layout, sample->time_ns, address, out, size);
    if (!found && !reader->unread_pc)
        reader->unread_pc = address;
    return found;
}

/* The index of the first frame that was interrupted in JIT code, and left without a look at it. */
static size_t first_guess(const struct copy_reader *reader, const struct walked_stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++) {
        uint64_t pc = frame_word_lookup_pc(stack->frames[i]);
        if ((stack->frames[i] & FRAME_INTERRUPTED) && is_jit_code(reader->layout, pc) &&
            (pc == reader->unread_pc || !may_read(reader, pc)))
            return i;
    }
    return stack->depth;
}

/* Returns false if it ends the stack at JIT code that it could not read. */
static bool walk_copy(struct copy_reader *reader, enum walk_path path, struct walked_stack *stack)
{
    const struct sample *sample = reader->sample;
    struct memory memory = *sample->memory;
    memory.read = read_beyond_copy;
    memory.context = reader;
    /* Only a walk finds the code that a signal interrupted, so that takes another. */
    for (uint64_t pc = sample->registers->value[NATIVE_ARCH->pc];;) {
        reader->pcs[reader->pc_count++] = pc;
        layout_walk(reader->layout, sample->registers, &memory, path, stack, USER_STACK_MAX_DEPTH);
        /* A page that eBPF could not copy is zeros, and a signal's context there is no frame. */
        if (stack->depth > 1 && !stack->stack_pointers[stack->depth - 1])
            stack->depth--;
        size_t guess = path == WALK_FRAME_POINTERS ? stack->depth : first_guess(reader, stack);
        if (guess == stack->depth)
            return true;
        pc = frame_word_lookup_pc(stack->frames[guess]);
        if (may_read(reader, pc) || reader->pc_count == MOST_INTERRUPTED_JIT_FRAMES) {
            stack->depth = guess + 1;
            stack->end = UNSPOOL_END_UNREADABLE;
            return false;
        }
    }
}

const char *user_stack_find(const struct sample *sample, const struct layout *layout,
                            struct jit_pages *jit, bool frame_pointers, struct walked_stack *stack)
{
    if (sample->user == USER_STACK_WALKED) {
        *stack = sample->walked;
        return frame_pointers ? check_chain(stack, layout)
                              : check_walked(stack, layout, sample->generation);
    }
    enum walk_path path = frame_pointers ? WALK_FRAME_POINTERS : WALK_FAST;
    struct copy_reader reader = {.sample = sample, .layout = layout, .jit = jit};
    if (sample->memory->read)
        layout_walk(layout, sample->registers, sample->memory, path, stack, USER_STACK_MAX_DEPTH);
    else if (!walk_copy(&reader, path, stack))
        return "JIT code that was gone, or that we may not read";
    const struct mapping *last =
        layout_find(layout, frame_word_lookup_pc(stack->frames[stack->depth - 1]));
    if (stack->end != UNSPOOL_END_WHOLE && last && last->path && !last->binary)
        return "a binary that was gone, or that we may not read";
    return end_reason(stack->end);
}
