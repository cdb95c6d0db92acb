/* The text of frames that have been printed. See line_cache.h. */
#include "report/line_cache.h"

#include <stdatomic.h>

#include "capture/memory.h"

enum { BUCKET_BITS = 12, ARENA_BYTES = 8 << 20 };

struct line {
    const struct line *next;
    struct line_key key;
    size_t size;
    uint8_t text[];
};

struct line_cache {
    const struct line *_Atomic buckets[1 << BUCKET_BITS];
    _Atomic size_t used;
    uint8_t arena[ARENA_BYTES];
};

static void *_Atomic the_cache;

static size_t bucket_of(struct line_key key)
{
    return key.word * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS);
}

struct bytes usp_line_cache_find(struct line_key key)
{
    struct line_cache *cache = the_cache;
    for (const struct line *line = cache ? cache->buckets[bucket_of(key)] : NULL; line;
         line = line->next)
        if (memcmp(&line->key, &key, sizeof key) == 0)
            return (struct bytes){line->text, line->size};
    return (struct bytes){0};
}

void usp_line_cache_add(struct line_key key, struct bytes text)
{
    struct line_cache *cache = usp_memory_map_once(&the_cache, sizeof *cache);
    if (!cache)
        return;
    size_t size = (sizeof(struct line) + text.size + 7) & ~(size_t)7;
    size_t offset = atomic_fetch_add(&cache->used, size);
    if (offset + size > ARENA_BYTES)
        return;
    struct line *line = (struct line *)(cache->arena + offset);
    *line = (struct line){.key = key, .size = text.size};
    memcpy(line->text, text.data, text.size);
    while (!atomic_compare_exchange_weak(&cache->buckets[bucket_of(key)], &line->next, line))
        continue;
}
