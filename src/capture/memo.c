/* Separate chaining, with entries from a bump allocator. See memo.h. */
#include "capture/memo.h"

#include <stdatomic.h>

#include "capture/memory.h"

void usp_memo_add(struct memo *memo, struct memo_key key, struct bytes value)
{
    struct memo_table *table = usp_memory_map_once(&memo->table, memo->size);
    if (!table)
        return;
    size_t size = (sizeof(struct memo_entry) + value.size + 7) & ~(size_t)7;
    size_t offset = sizeof *table + memo_bucket_count(memo) * sizeof *table->buckets +
                    atomic_fetch_add(&table->used, size);
    if (offset + size > memo->size)
        return;
    struct memo_entry *entry = (struct memo_entry *)((char *)table + offset);
    *entry = (struct memo_entry){.key = key, .size = value.size};
    memcpy(entry->value, value.data, value.size);
    while (!atomic_compare_exchange_weak(&table->buckets[memo_bucket_of(memo, key)], &entry->next,
                                         entry))
        continue;
}
