/* Interns stacks of ids, so that deep ones share their roots.
 *
 * 1. A stack is cut into blocks from its root. Whole blocks are interned, and so is each list of
 *    them. Only the frames past the last whole block are the stack's own.
 * 2. Ids count up from 0 in order of arrival, and nothing moves once it is stored.
 */
#pragma once

#include "profile/interner.h"

enum { STACK_BLOCK = 128 }; /* frames. Most stacks have fewer, and cost one look-up. */

struct stack_set {
    struct interner *stacks, *blocks;
};

struct stack_entry {
    const uint32_t *const *blocks; /* the root's comes first */
    uint32_t depth;
    uint32_t leaves[]; /* like each block, leaf first */
};

/* A stack where it is stored. */
struct shared_stack {
    const struct stack_entry *entry;
    size_t depth;
};

/* A stack in one piece. */
struct profile_stack {
    const uint32_t *frames; /* the leaf comes first */
    size_t depth;
};

struct stack_set stack_set_new(void);
void stack_set_clear(struct stack_set *set);
typedef struct stack_set StackSet; /* for g_auto */
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StackSet, stack_set_clear)

uint32_t stack_set_add(struct stack_set *set, const uint32_t *leaf_first, size_t depth);
uint32_t stack_set_count(const struct stack_set *set);
struct shared_stack stack_set_get(const struct stack_set *set, uint32_t id);

/* A deep stack is copied into `scratch`, an array of uint32_t. */
struct profile_stack stack_flatten(struct shared_stack stack, GArray *scratch);

/* Level 0 is the root. */
static inline uint32_t stack_at_level(struct shared_stack stack, size_t level)
{
    if (level / STACK_BLOCK < stack.depth / STACK_BLOCK)
        return stack.entry->blocks[level / STACK_BLOCK][STACK_BLOCK - 1 - level % STACK_BLOCK];
    return stack.entry->leaves[stack.depth - 1 - level];
}

/* The first level from `level` on at which two stacks of one set differ, or one ends. */
static inline size_t stack_fork_level(struct shared_stack a, struct shared_stack b, size_t level)
{
    size_t end = MIN(a.depth, b.depth);
    if ((a.depth | b.depth) < STACK_BLOCK) {
        while (level < end &&
               a.entry->leaves[a.depth - 1 - level] == b.entry->leaves[b.depth - 1 - level])
            level++;
        return level;
    }
    for (size_t block = level / STACK_BLOCK;
         block < end / STACK_BLOCK && a.entry->blocks[block] == b.entry->blocks[block];)
        level = ++block * STACK_BLOCK;
    while (level < end && stack_at_level(a, level) == stack_at_level(b, level))
        level++;
    return level;
}
