/* The cursor's fast step. A plain row finds the CFA from one register, and each saved register at a
 * fixed place below it. Such rows are kept as short lists of saves, and the rest are the walker's.
 */
#pragma once

#include "capture/memory.h"
#include "capture/module_record.h"
#include "capture/own_stack.h"
#include "walk/walk.h"

/* Offsets are in bytes below the CFA. */
struct saves {
    uint32_t cfa_offset; /* above the register */
    uint32_t ra_offset;  /* 0 if the row is not plain */
    uint32_t deepest;
    uint16_t cfa_register, count;
    struct save {
        uint32_t column, offset;
    } each[ROW_COLUMNS];
};

/* False unless the row is plain. */
bool usp_saves_list(const struct row *row, struct saves *saves);

/* The bytes that are in use. */
static inline size_t saves_size(const struct saves *saves)
{
    return offsetof(struct saves, each) + saves->count * sizeof *saves->each;
}

static inline bool saves_are_readable(const struct saves *saves, uint64_t cfa)
{
    return (own_stack_holds(cfa - saves->deepest) && own_stack_holds(cfa - 1)) ||
           usp_memory_readable(cfa - saves->deepest, saves->deepest);
}

/* The module that holds the frame's code, or NULL if none does whose rows can be kept. */
const struct module_record *usp_saves_module(const struct frame *frame);

/* As usp_walk_next on the general path, for a frame in `*module`, which becomes its caller's.
 * Leaves the walk's `code` stale. False, with nothing changed, unless the step is plain in every
 * way. */
bool usp_saves_step(struct walk *walk, const struct module_record **module);
