/* A hash table that only grows, for one thread at a time. Neither keys nor values are 0. */
#pragma once

#include <stdbool.h>

#include "heap/pool.h"

struct index {
    struct index_entry {
        uint64_t key;
        uint32_t value;
    } * entries;
    uint32_t order, count;
};

/* The entry with that key, or the empty one where it would go. The index must have entries. */
static inline struct index_entry *index_find(const struct index *index, uint64_t key)
{
    uint32_t at = key * 0x9e3779b97f4a7c15 >> (64 - index->order), mask = (1u << index->order) - 1;
    while (index->entries[at].key != key && index->entries[at].key)
        at = (at + 1) & mask;
    return &index->entries[at];
}

/* 0 if it is not there. */
static inline uint32_t index_get(const struct index *index, uint64_t key)
{
    return index->entries ? index_find(index, key)->value : 0;
}

/* The key must be new. False if there is no memory. */
bool usp_heap_index_add(struct pool *pool, struct index *index, uint64_t key, uint32_t value);
