/* The walk over a CPython thread's frames, for eBPF and for a stopped thread alike.
 *
 * 1. The thread may be at any instruction, and other threads run on. So nothing read is trusted:
 *    a chain that does not end as it should is marked as cut short.
 * 2. Names are read with the frames, never afterwards, when the code object may be gone.
 * 3. Each loop's body is a function and its state is in `struct python_walk`, for eBPF's verifier.
 *
 * Whoever includes this file defines the three functions that it declares.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "runtimes/python_stack.h"

enum {
    PYTHON_MAX_THREADS = 4096,
    /* A pthread_t is the thread pointer on x86-64, and lies just below it on AArch64. */
    PYTHON_MAX_PTHREAD_SIZE = 4096,
    PYTHON_HINT_BITS = 13,
};

/* Where searches have seen each thread's state, which spares the next a list of all threads. CPUs
 * share them without a lock, so the check covers both words. */
struct python_hints {
    struct python_hint {
        uint64_t thread, check;
    } hints[1 << PYTHON_HINT_BITS];
};

struct python_walk {
    struct python_process process;
    uint64_t thread_pointer;
    uint64_t identity; /* of the process: a forked child has stale copies of its parent's threads */

    uint64_t interpreter, thread, record, frame; /* the next of each to read */
    uint64_t last_code;                          /* which `object` and `code` describe */
    uint64_t fields[32], object[32]; /* the start of a frame or thread, and of an object */
    struct python_stack stack;
};

/* Pointers can't be kept in an eBPF map, so they are apart. */
struct python_walker {
    struct python_walk *walk;
    struct python_code *code;
    struct python_hints *hints;
    void *context;
};

/* Returns nonzero to leave the loop. */
typedef long python_loop_body(uint32_t index, struct python_walker *walker);

static bool python_read(struct python_walker *walker, uint64_t address, void *out, uint32_t size);
static void python_loop(uint32_t count, python_loop_body *body, struct python_walker *walker);
/* Sees to it that the reader of the stack has `walker->code`. */
static bool python_share_code(struct python_walker *walker);

#define PYTHON_INLINE static inline __attribute__((always_inline))

/* Changes nothing, but shows the verifier a bound in a way that the compiler can't move or drop. */
PYTHON_INLINE uint64_t python_bounded(uint64_t value, uint64_t mask)
{
    __asm__ volatile("" : "+r"(value));
    return value & mask;
}

/* An index into a code's words. Its bound is no power of two, so it takes two masks. */
PYTHON_INLINE uint64_t python_word_index(uint64_t index)
{
    uint64_t low = index < PYTHON_TEXT_WORDS ? index : PYTHON_TEXT_WORDS - 1;
    return python_bounded(low, PYTHON_TEXT_WORDS - 1) +
           python_bounded(index - low, PYTHON_MAX_LINES / 8);
}

/* The field at `offset`, in the low bits. */
PYTHON_INLINE uint64_t python_field(const uint64_t *words, uint8_t offset)
{
    return words[offset / 8] >> (offset % 8 * 8);
}

PYTHON_INLINE uint64_t python_word(struct python_walker *walker, uint64_t address)
{
    uint64_t word;
    return python_read(walker, address, &word, sizeof word) ? word : 0;
}

PYTHON_INLINE uint64_t python_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

PYTHON_INLINE struct python_hint *python_hint_for(struct python_walker *walker, uint64_t pthread)
{
    uint64_t hash = python_mix(0, walker->walk->identity + pthread / PYTHON_MAX_PTHREAD_SIZE);
    return &walker->hints->hints[hash >> (64 - PYTHON_HINT_BITS)];
}

/* Reads `walk->thread`. If it is the sampled thread's, and has a frame, leaves that in the walk. */
PYTHON_INLINE bool python_read_thread(struct python_walker *walker)
{
    struct python_walk *walk = walker->walk;
    const struct python_layout *layout = &walk->process.layout;
    if (!python_read(walker, walk->thread, walk->fields, (layout->thread_id | 7) + 1))
        return false;
    if (walk->thread_pointer - python_field(walk->fields, layout->thread_id) <
        PYTHON_MAX_PTHREAD_SIZE) {
        walk->record = python_field(walk->fields, layout->thread_frame);
        walk->frame = layout->has_records ? python_word(walker, walk->record + layout->record_frame)
                                          : walk->record;
    }
    return true;
}

/* A thread has a state for each interpreter that it has entered. Takes the newest with a frame. */
static long python_try_thread(uint32_t index, struct python_walker *walker)
{
    (void)index;
    struct python_walk *walk = walker->walk;
    const struct python_layout *layout = &walk->process.layout;
    if (!walk->thread) {
        if (!walk->interpreter)
            return 1;
        walk->thread = python_word(walker, walk->interpreter + layout->interpreter_threads);
        if (!walk->thread)
            walk->interpreter = python_word(walker, walk->interpreter + layout->interpreter_next);
        return 0;
    }
    if (!python_read_thread(walker))
        return 1;
    *python_hint_for(walker, python_field(walk->fields, layout->thread_id)) =
        (struct python_hint){walk->thread, walk->thread ^ walk->identity};
    if (walk->frame)
        return 1;
    walk->thread = python_field(walk->fields, layout->thread_next);
    if (!walk->thread)
        walk->interpreter = python_word(walker, walk->interpreter + layout->interpreter_next);
    return 0;
}

/* Appends the contents of a str, or of the bytes that hold the lines. */
PYTHON_INLINE bool python_copy_part(struct python_walker *walker, enum python_part part,
                                    uint64_t object)
{
    const struct python_layout *layout = &walker->walk->process.layout;
    struct python_code *code = walker->code;
    uint64_t header[PYTHON_TEXT_STATE / 8 + 1];
    if (!python_read(walker, object, header, PYTHON_TEXT_STATE + 1))
        return false;
    uint64_t data = object + PYTHON_BYTES_DATA, width = 1, limit = PYTHON_MAX_LINES;
    if (part != PYTHON_LINES) {
        uint8_t state = header[PYTHON_TEXT_STATE / 8];
        data = object + (state & PYTHON_TEXT_ASCII ? layout->ascii_data : layout->text_data);
        width = state & PYTHON_TEXT_COMPACT ? state >> PYTHON_TEXT_WIDTH_SHIFT & 7 : 0;
        limit = PYTHON_MAX_TEXT;
    }
    uint64_t size = header[PYTHON_OBJECT_LENGTH / 8] * width;
    size = python_bounded(size < limit ? size : limit, PYTHON_MAX_LINES);
    uint64_t at = python_bounded(code->word_count, PYTHON_TEXT_WORDS - 1);
    code->words[at + size / 8] = 0;
    if (!python_read(walker, data, &code->words[at], size))
        return false;
    code->parts[part].size = size;
    code->parts[part].width = width;
    code->word_count = at + (size + 7) / 8;
    return true;
}

static long python_hash_block(uint32_t index, struct python_walker *walker)
{
    struct python_code *code = walker->code;
    uint64_t first = python_word_index(index * PYTHON_HASH_BLOCK);
    uint64_t hash = code->id;
    for (int i = 0; i < PYTHON_HASH_BLOCK; i++)
        hash = python_mix(hash, code->words[first + i]);
    code->id = hash;
    return 0;
}

/* Fills in `walker->code` from the code object in `walk->object`. Its id is 0 on failure. */
PYTHON_INLINE void python_describe_code(struct python_walker *walker)
{
    struct python_walk *walk = walker->walk;
    const struct python_layout *layout = &walk->process.layout;
    struct python_code *code = walker->code;
    __builtin_memset(code, 0, offsetof(struct python_code, words));
    code->first_line = (int32_t)python_field(walk->object, layout->code_first_line);
    if (!python_copy_part(walker, PYTHON_NAME, python_field(walk->object, layout->code_name)) ||
        !python_copy_part(walker, PYTHON_FILE, python_field(walk->object, layout->code_file)))
        return;
    /* The lines of a module built into the interpreter may never have been paged in. */
    python_copy_part(walker, PYTHON_LINES, python_field(walk->object, layout->code_lines));

    uint64_t count = python_word_index(code->word_count);
    uint64_t hash = walk->process.hash_seed ^ (uint32_t)code->first_line;
    for (int i = 0; i < PYTHON_HASH_BLOCK; i++)
        code->words[count + i] = 0;
    for (int i = 0; i < PYTHON_PARTS; i++)
        hash = python_mix(hash, (uint64_t)code->parts[i].size << 48 | code->parts[i].width << 8);
    code->id = hash;
    python_loop((count + PYTHON_HASH_BLOCK - 1) / PYTHON_HASH_BLOCK, python_hash_block, walker);
    if (!python_share_code(walker))
        code->id = 0;
}

/* Adds the frame in `walk->fields`, unless Python itself would hide it as not yet started. */
PYTHON_INLINE bool python_add_frame(struct python_walker *walker, uint8_t owner)
{
    struct python_walk *walk = walker->walk;
    const struct python_layout *layout = &walk->process.layout;
    uint64_t code = python_field(walk->fields, layout->frame_code) & ~PYTHON_REFERENCE_TAGS;
    if (!code || code != walk->last_code) {
        if (!python_read(walker, code, walk->object, layout->code_bytecode) ||
            walk->object[PYTHON_OBJECT_TYPE / 8] != walk->process.code_type)
            return false;
        walk->last_code = code;
        python_describe_code(walker);
    }
    uint64_t bytecode = code + layout->code_bytecode;
    int64_t instruction =
        (int64_t)(python_field(walk->fields, layout->frame_instruction) - bytecode) >> 1;
    if (instruction < -1 || instruction > (int64_t)walk->object[PYTHON_OBJECT_LENGTH / 8])
        return false;
    if (owner != PYTHON_OWNED_BY_GENERATOR &&
        instruction < (int32_t)python_field(walk->object, layout->code_first_traceable))
        return true;

    if (walk->stack.count == PYTHON_MAX_FRAMES)
        return false;
    uint64_t count = python_bounded(walk->stack.count, PYTHON_MAX_FRAMES - 1);
    walk->stack.frames[count] = (struct python_frame){
        .code = walker->code->id, .instruction = instruction < 0 ? 0 : instruction};
    walk->stack.count = count + 1;
    return true;
}

static long python_take_frame(uint32_t index, struct python_walker *walker)
{
    (void)index;
    struct python_walk *walk = walker->walk;
    const struct python_layout *layout = &walk->process.layout;
    if (!python_read(walker, walk->frame, walk->fields, layout->frame_owner + 1))
        return 1;
    uint8_t owner = python_field(walk->fields, layout->frame_owner);
    uint64_t stack_address = 0;
    if (owner >= PYTHON_OWNED_BY_C) {
        stack_address = walk->frame;
    } else if (!python_add_frame(walker, owner)) {
        return 1;
    } else if (layout->frame_is_entry &&
               (uint8_t)python_field(walk->fields, layout->frame_is_entry)) {
        stack_address = walk->record;
        walk->record = python_word(walker, walk->record + layout->record_previous);
    }

    uint64_t last = python_bounded(walk->stack.count - 1, PYTHON_MAX_FRAMES - 1);
    if (walk->stack.count && !walk->stack.frames[last].stack_address)
        walk->stack.frames[last].stack_address = stack_address;
    walk->frame = python_field(walk->fields, layout->frame_previous);
    if (walk->frame)
        return 0;
    walk->stack.is_cut_short = !stack_address;
    return 1;
}

/* A state is only freed once it has no frame, so a hint that leads to one is still good. With
 * several interpreters, it need not be the newest. */
PYTHON_INLINE void python_try_hint(struct python_walker *walker)
{
    struct python_walk *walk = walker->walk;
    const struct python_hint *hint = python_hint_for(walker, walk->thread_pointer);
    walk->thread = hint->thread;
    if ((walk->thread ^ hint->check) == walk->identity &&
        !python_word(walker, walk->interpreter + walk->process.layout.interpreter_next))
        python_read_thread(walker);
    walk->thread = 0;
}

/* Fills in `walk->stack`, given the first three fields. False if no Python is running. */
PYTHON_INLINE bool python_walk(struct python_walker *walker)
{
    struct python_walk *walk = walker->walk;
    walk->interpreter = python_word(walker, walk->process.interpreters);
    walk->frame = walk->last_code = 0;
    walk->stack.count = 0;
    walk->stack.is_cut_short = true;
    python_try_hint(walker);
    python_loop(walk->frame ? 0 : PYTHON_MAX_THREADS, python_try_thread, walker);
    if (!walk->frame)
        return false;
    /* Markers and hidden frames take turns too. */
    python_loop(3 * PYTHON_MAX_FRAMES, python_take_frame, walker);
    /* The hint may have led to a freed state, whose memory has other uses now. */
    if (walk->stack.is_cut_short)
        *python_hint_for(walker, walk->thread_pointer) = (struct python_hint){0};
    return walk->stack.count > 0;
}
