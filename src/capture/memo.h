/* A lock-free, append-only hash table that memoizes results for a frame. Async-signal-safe.
 *
 * 1. An entry is complete before one atomic store publishes it, and never changes or goes away.
 * 2. Memory is bounded. A full memo costs time, never correctness.
 */
#pragma once

#include "image/bytes.h"

/* Takes no memory until something is added. */
struct memo {
    size_t size; /* the most bytes that it may take */
    void *_Atomic table;
};

struct memo_key {
    uint64_t word;
    uint32_t module;  /* tells apart the libraries that have stood at one address */
    uint32_t variant; /* for whatever else the answer depends on */
};

enum { MEMO_BYTES_PER_BUCKET = 512 };

struct memo_entry {
    const struct memo_entry *next;
    struct memo_key key;
    size_t size;
    uint8_t value[];
};

/* The entries follow the buckets. */
struct memo_table {
    _Atomic size_t used;
    const struct memo_entry *_Atomic buckets[];
};

static inline size_t memo_bucket_count(const struct memo *memo)
{
    return memo->size / MEMO_BYTES_PER_BUCKET;
}

static inline size_t memo_bucket_of(const struct memo *memo, struct memo_key key)
{
    return (key.word * 0x9e3779b97f4a7c15 >> 32) * memo_bucket_count(memo) >> 32;
}

/* No bytes if it is not there. They are aligned to 8. */
static inline struct bytes usp_memo_find(const struct memo *memo, struct memo_key key)
{
    struct memo_table *table = memo->table;
    for (const struct memo_entry *entry = table ? table->buckets[memo_bucket_of(memo, key)] : NULL;
         entry; entry = entry->next)
        if (entry->key.word == key.word && entry->key.module == key.module &&
            entry->key.variant == key.variant)
            return (struct bytes){entry->value, entry->size};
    return (struct bytes){0};
}

void usp_memo_add(struct memo *memo, struct memo_key key, struct bytes value);

/* A value's offset is less than the memo's size, and so takes fewer bits than a pointer. */
static inline size_t memo_offset_of(const struct memo *memo, const void *value)
{
    return (const char *)value - (const char *)memo->table;
}

static inline const void *memo_value_at(const struct memo *memo, size_t offset)
{
    return (const char *)memo->table + offset;
}

static inline bool memo_has_room(const struct memo *memo)
{
    const struct memo_table *table = memo->table;
    return !table || table->used + memo_bucket_count(memo) * sizeof *table->buckets < memo->size;
}
