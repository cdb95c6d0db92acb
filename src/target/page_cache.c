/* A direct-mapped cache of another process's pages. */
#include "target/page_cache.h"

#include <string.h>

void page_cache_reset(struct page_cache *cache, fetch_fn *fetch, void *source)
{
    cache->fetch = fetch;
    cache->source = source;
    memset(cache->ends, 0, sizeof cache->ends);
}

static const uint8_t *find_page(struct page_cache *cache, uint64_t start)
{
    size_t slot = start / CACHED_PAGE_BYTES % CACHED_PAGES;
    uint64_t end = start + CACHED_PAGE_BYTES;
    if (cache->ends[slot] != end) {
        bool fetched = cache->fetch(cache->source, start, cache->pages[slot], CACHED_PAGE_BYTES);
        cache->ends[slot] = fetched ? end : 0;
    }
    return cache->ends[slot] ? cache->pages[slot] : NULL;
}

bool page_cache_read(void *cache, uint64_t address, void *out, size_t size)
{
    struct page_cache *self = cache;
    size_t within = address % CACHED_PAGE_BYTES;
    const uint8_t *page =
        size <= CACHED_PAGE_BYTES - within ? find_page(self, address - within) : NULL;
    /* A read may span pages, and a core may be cut in the middle of one. */
    if (!page)
        return self->fetch(self->source, address, out, size);
    memcpy(out, page + within, size);
    return true;
}
