/* Serves a walk's many small reads from a few whole pages, since each fetch is a system call.
 * The memory must not change until the next reset.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CACHED_PAGE_BYTES = 4096, CACHED_PAGES = 64 };

typedef bool fetch_fn(void *source, uint64_t address, void *out, size_t size);

struct page_cache {
    fetch_fn *fetch;
    void *source;
    uint64_t ends[CACHED_PAGES]; /* the address past each page; 0 for none */
    uint8_t pages[CACHED_PAGES][CACHED_PAGE_BYTES];
};

void page_cache_reset(struct page_cache *cache, fetch_fn *fetch, void *source);

/* A fetch_fn itself, whose source is the cache. */
bool page_cache_read(void *cache, uint64_t address, void *out, size_t size);
