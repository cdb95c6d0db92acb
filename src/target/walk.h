/* The walk of a stack against a layout. */
#pragma once

#include "target/layout.h"
#include "walk/walk.h"

/* A thread's memory at the moment of its registers. Either part may be missing. */
struct memory {
    struct bytes stack; /* a copy */
    uint64_t stack_address;
    bool (*read)(void *context, uint64_t address, void *out, size_t size); /* anything else */
    /* For a copy, which holds no generated code. NULL if `read` serves. */
    enum code_reading (*read_generated)(void *context, uint64_t address, void *out, size_t size);
    void *context;
    uint64_t time_ns;        /* of a copy; 0 for memory as it is now */
    uint64_t signature_mask; /* the bits of a return address that sign it; 0 for the usual ones */
};

/* Innermost first. */
struct walked_stack {
    uint64_t *frames;         /* words, as in arch/step.h */
    uint64_t *stack_pointers; /* may be NULL */
    size_t depth;
    enum unspool_end end;
    const struct runtime_stack *runtime; /* NULL if none; lasts until the next walk */
};

/* Fills the arrays that `stack` points to with up to `capacity` frames, and sets the rest of it. */
void layout_walk(const struct layout *layout, const struct registers *registers,
                 const struct memory *memory, enum walk_path path, struct walked_stack *stack,
                 size_t capacity);

/* From every source that the binary has. Opened at the first call. */
const struct unwind_info *binary_unwind_info(struct binary *binary);

/* NULL if it has none. */
const struct runtime_table *binary_runtime_table(struct binary *binary);

/* Leaves a copy of the binary's table in `table`, to free, or NULL if it has none. False while it
 * is compiling one. */
typedef bool table_copy_fn(void *context, struct binary *binary, uint32_t **table);

/* For someone else who compiles tables, and outlives all walks. The walker then asks for a copy
 * rather than compile its own, and leaves the unwind information alone while that is refused. */
void binary_share_table(struct binary *binary, table_copy_fn *copy, void *context);
