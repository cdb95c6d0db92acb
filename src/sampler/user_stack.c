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
    struct jit_place {
        uint64_t pc;
        enum jit_reading reading;
    } places[MOST_INTERRUPTED_JIT_FRAMES]; /* the first is the sample's own */
    size_t place_count;
};

static bool is_jit_code(const struct layout *layout, uint64_t address)
{
    const struct mapping *mapping = layout_find(layout, address);
    return mapping && !mapping->path;
}

static struct jit_place *place_at(struct copy_reader *reader, uint64_t address)
{
    for (size_t i = 0; i < reader->place_count; i++)
        if (reader->places[i].pc == address)
            return &reader->places[i];
    return NULL;
}

static bool read_outer_stack(const struct sample *sample, uint64_t address, void *out, size_t size)
{
    return bytes_copy(sample->outer_stack, address - sample->outer_address, out, size);
}

static bool read_beyond_copy(void *context, uint64_t address, void *out, size_t size)
{
    struct copy_reader *reader = context;
    const struct sample *sample = reader->sample;
    if (read_outer_stack(sample, address, out, size))
        return true;
    struct jit_place *place = place_at(reader, address);
    if (!place || !is_jit_code(reader->layout, address + size - 1))
        return false;
    if (place == reader->places && sample->code.size)
        place->reading = bytes_copy(sample->code, 0, out, size) ? JIT_CERTAIN : JIT_UNREAD;
    else
        place->reading =
            jit_pages_read(reader->jit, reader->layout, sample->time_ns, address, out, size);
    return place->reading != JIT_UNREAD;
}

static uint64_t stack_word(const struct sample *sample, uint64_t address)
{
    uint64_t word = 0;
    const struct memory *memory = sample->memory;
    if (!bytes_copy(memory->stack, address - memory->stack_address, &word, sizeof word))
        read_outer_stack(sample, address, &word, sizeof word);
    return word;
}

/* Whether the walk passed over what would be frame `index`'s return address in a prologue or an
 * epilogue: the word at sp, or the next if fp has been pushed. A link register always might be. */
static bool passed_over_a_caller(const struct copy_reader *reader, const struct walked_stack *stack,
                                 size_t index)
{
    if (index + 1 == stack->depth)
        return false;
    uint64_t sp = stack->stack_pointers[index], callers_sp = stack->stack_pointers[index + 1];
    if (NATIVE_ARCH->has_link_register)
        return callers_sp != sp;
    uint64_t top = stack_word(reader->sample, sp);
    bool is_pushed_fp = top == callers_sp - FRAME_POINTER_RULE.fp_offset;
    uint64_t slot = is_pushed_fp ? sp + sizeof top : sp;
    return callers_sp > slot + sizeof top &&
           layout_find(reader->layout, stack_word(reader->sample, slot));
}

/* The index of the first frame that was interrupted in JIT code, and whose caller is a guess. */
static size_t first_guess(struct copy_reader *reader, const struct walked_stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++) {
        uint64_t pc = frame_word_lookup_pc(stack->frames[i]);
        if (!(stack->frames[i] & FRAME_INTERRUPTED) || !is_jit_code(reader->layout, pc))
            continue;
        const struct jit_place *place = place_at(reader, pc);
        if (!place || place->reading == JIT_UNREAD ||
            (place->reading == JIT_LIKELY && passed_over_a_caller(reader, stack, i)))
            return i;
    }
    return stack->depth;
}

/* Returns why it ends the stack at JIT code, if it does. */
static const char *walk_copy(struct copy_reader *reader, enum walk_path path,
                             struct walked_stack *stack)
{
    const struct sample *sample = reader->sample;
    struct memory memory = *sample->memory;
    memory.read = read_beyond_copy;
    memory.context = reader;
    /* Only a walk finds the code that a signal interrupted, so that takes another. */
    for (uint64_t pc = sample->registers->value[NATIVE_ARCH->pc];;) {
        reader->places[reader->place_count++].pc = pc;
        layout_walk(reader->layout, sample->registers, &memory, path, stack, USER_STACK_MAX_DEPTH);
        /* A page that eBPF could not copy is zeros, and a signal's context there is no frame. */
        if (stack->depth > 1 && !stack->stack_pointers[stack->depth - 1])
            stack->depth--;
        size_t guess = path == WALK_FRAME_POINTERS ? stack->depth : first_guess(reader, stack);
        if (guess == stack->depth)
            return NULL;
        pc = frame_word_lookup_pc(stack->frames[guess]);
        const struct jit_place *place = place_at(reader, pc);
        if (place || reader->place_count == MOST_INTERRUPTED_JIT_FRAMES) {
            stack->depth = guess + 1;
            stack->end = UNSPOOL_END_UNREADABLE;
            return place && place->reading == JIT_LIKELY
                       ? "JIT code that may have changed since the sample"
                       : "JIT code that was gone, or that we may not read";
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
    const char *jit_problem = NULL;
    if (sample->memory->read)
        layout_walk(layout, sample->registers, sample->memory, path, stack, USER_STACK_MAX_DEPTH);
    else
        jit_problem = walk_copy(&reader, path, stack);
    if (jit_problem)
        return jit_problem;
    const struct mapping *last =
        layout_find(layout, frame_word_lookup_pc(stack->frames[stack->depth - 1]));
    if (stack->end != UNSPOOL_END_WHOLE && last && last->path && !last->binary)
        return "a binary that was gone, or that we may not read";
    return end_reason(stack->end);
}
