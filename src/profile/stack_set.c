/* Stacks that share their roots. stack_set.h states the invariants. */
#include "profile/stack_set.h"

#include <string.h>

struct stack_set stack_set_new(void)
{
    return (struct stack_set){interner_new(), interner_new()};
}

void stack_set_clear(struct stack_set *set)
{
    interner_free(set->stacks);
    interner_free(set->blocks);
}

static const void *stored(struct interner *interner, const void *value, size_t size)
{
    return interner_value(interner, interner_add(interner, value, size));
}

static const uint32_t *const *add_blocks(struct stack_set *set, const uint32_t *past_root,
                                         size_t count)
{
    g_autofree const uint32_t **list = g_new(const uint32_t *, count);
    for (size_t i = 0; i < count; i++)
        list[i] =
            stored(set->blocks, past_root - (i + 1) * STACK_BLOCK, STACK_BLOCK * sizeof *past_root);
    return stored(set->blocks, list, count * sizeof *list);
}

uint32_t stack_set_add(struct stack_set *set, const uint32_t *leaf_first, size_t depth)
{
    union {
        struct stack_entry entry;
        char room[sizeof(struct stack_entry) + STACK_BLOCK * sizeof *leaf_first];
    } key;
    size_t own_size = depth % STACK_BLOCK * sizeof *leaf_first;
    key.entry.blocks =
        depth < STACK_BLOCK ? NULL : add_blocks(set, leaf_first + depth, depth / STACK_BLOCK);
    key.entry.depth = depth;
    if (own_size)
        memcpy(key.entry.leaves, leaf_first, own_size);
    return interner_add(set->stacks, &key, offsetof(struct stack_entry, leaves) + own_size);
}

uint32_t stack_set_count(const struct stack_set *set)
{
    return interner_count(set->stacks);
}

struct shared_stack stack_set_get(const struct stack_set *set, uint32_t id)
{
    const struct stack_entry *entry = interner_value(set->stacks, id);
    return (struct shared_stack){entry, entry->depth};
}

struct profile_stack stack_flatten(struct shared_stack stack, GArray *scratch)
{
    if (stack.depth < STACK_BLOCK)
        return (struct profile_stack){stack.entry->leaves, stack.depth};
    uint32_t *frames = (uint32_t *)g_array_set_size(scratch, stack.depth)->data;
    memcpy(frames, stack.entry->leaves, stack.depth % STACK_BLOCK * sizeof *frames);
    for (size_t i = 0; i < stack.depth / STACK_BLOCK; i++)
        memcpy(frames + stack.depth - (i + 1) * STACK_BLOCK, stack.entry->blocks[i],
               STACK_BLOCK * sizeof *frames);
    return (struct profile_stack){frames, stack.depth};
}
