/* Chains of entries in an arena that only grows. See memo.h. */
#include "capture/memo.h"

#include <stdatomic.h>

#include "capture/memory.h"

enum { BYTES_PER_BUCKET = 512 };

struct entry {
    const struct entry *next;
    struct memo_key key;
    size_t size;
    uint8_t value[];
};

/* The entries follow the buckets. */
struct table {
    _Atomic size_t used;
    const struct entry *_Atomic buckets[];
};

static size_t bucket_count(const struct memo *memo)
{
    return memo->size / BYTES_PER_BUCKET;
}

static size_t bucket_of(const struct memo *memo, struct memo_key key)
{
    return (key.word * 0x9e3779b97f4a7c15 >> 32) * bucket_count(memo) >> 32;
}

struct bytes usp_memo_find(const struct memo *memo, struct memo_key key)
{
    struct table *table = memo->table;
    for (const struct entry *entry = table ? table->buckets[bucket_of(memo, key)] : NULL; entry;
         entry = entry->next)
        if (entry->key.word == key.word && entry->key.module == key.module &&
            entry->key.variant == key.variant)
            return (struct bytes){entry->value, entry->size};
    return (struct bytes){0};
}

void usp_memo_add(struct memo *memo, struct memo_key key, struct bytes value)
{
    struct table *table = usp_memory_map_once(&memo->table, memo->size);
    if (!table)
        return;
    size_t size = (sizeof(struct entry) + value.size + 7) & ~(size_t)7;
    size_t offset = sizeof *table + bucket_count(memo) * sizeof *table->buckets +
                    atomic_fetch_add(&table->used, size);
    if (offset + size > memo->size)
        return;
    struct entry *entry = (struct entry *)((char *)table + offset);
    *entry = (struct entry){.key = key, .size = value.size};
    memcpy(entry->value, value.data, value.size);
    while (
        !atomic_compare_exchange_weak(&table->buckets[bucket_of(memo, key)], &entry->next, entry))
        continue;
}
