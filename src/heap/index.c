/* Adding to an index, which stays at most half full. */
#include "heap/index.h"

enum { FIRST_ORDER = 6, ENTRY_ORDER = 4 };

_Static_assert(sizeof(struct index_entry) == 1 << ENTRY_ORDER, "the pool deals in powers of two");

static bool grow(struct pool *pool, struct index *index)
{
    struct index old = *index;
    unsigned order = old.entries ? old.order + 1 : FIRST_ORDER;
    struct index_entry *entries = usp_heap_pool_take(pool, order + ENTRY_ORDER);
    if (!entries)
        return false;
    *index = (struct index){entries, order, old.count};
    if (!old.entries)
        return true;
    for (uint32_t i = 0; i < 1u << old.order; i++)
        if (old.entries[i].key)
            *index_find(index, old.entries[i].key) = old.entries[i];
    usp_heap_pool_give(pool, old.entries, old.order + ENTRY_ORDER);
    return true;
}

bool usp_heap_index_add(struct pool *pool, struct index *index, uint64_t key, uint32_t value)
{
    if (2 * (index->count + 1) > 1u << index->order && !grow(pool, index))
        return false;
    *index_find(index, key) = (struct index_entry){key, value};
    index->count++;
    return true;
}
