/* The rule cache: key -> packed rule, shared by all threads.
 *
 * 1. An entry is one atomic word, so a reader sees all of it or none.
 * 2. Tags are exact, and a key never changes its meaning, so nothing is ever invalidated. In a
 *    permanent module, the key is the return address. A module that can be unloaded has keys of its
 *    own, above all addresses: return address + key_shift.
 * 3. Losing an entry costs time, never correctness.
 */
#pragma once

#include <stdatomic.h>

#include "arch/native.h"

/* An entry is | tag:35 | fp next to ra:1 | inferred:1 | kind:3 | offsets:24 |. Where the return
 * address has a fixed place, the offsets are | fp words:8 | CFA words:16 |. Elsewhere they are
 * | ra words:12 | CFA / 16:12 |, and fp is saved next to the return address or not at all. */
enum {
    CACHE_INDEX_BITS = 15,
    CACHE_OTHER_WAY = 1 << (CACHE_INDEX_BITS - 1), /* this bit of the key is in the tag too */
    CACHED_KIND_SHIFT = 24,
    CACHED_INFERRED = 1 << 27,
    CACHED_FP_NEXT_TO_RA = 1 << 28,
    CACHED_TAG_SHIFT = 29,
};

extern _Atomic uint64_t usp_rule_cache[1 << CACHE_INDEX_BITS];

static inline uint64_t rule_cache_index(uint64_t key)
{
    return key % (1 << CACHE_INDEX_BITS);
}

static inline uint64_t rule_cache_tag(uint64_t key)
{
    return key / CACHE_OTHER_WAY;
}

/* The entry's rule, to be read with the functions below. 0 if it is not there. */
static inline uint32_t rule_cache_get(uint64_t key)
{
    uint64_t index = rule_cache_index(key);
    uint64_t entry = atomic_load_explicit(&usp_rule_cache[index], memory_order_relaxed);
    if (__builtin_expect(entry >> CACHED_TAG_SHIFT == rule_cache_tag(key), 1))
        return entry;
    entry = atomic_load_explicit(&usp_rule_cache[index ^ CACHE_OTHER_WAY], memory_order_relaxed);
    return entry >> CACHED_TAG_SHIFT == rule_cache_tag(key) ? entry : 0;
}

static inline enum rule_kind cached_kind(uint32_t cached)
{
    return cached >> CACHED_KIND_SHIFT & 7;
}

/* Only for RULE_SP and RULE_FP. */
static inline struct rule cached_offsets(uint32_t cached)
{
    if (NATIVE_RA_OFFSET)
        return (struct rule){cached_kind(cached), 8 * (uint16_t)cached, NATIVE_RA_OFFSET,
                             8 * (uint8_t)(cached >> 16)};
    uint32_t ra_offset = 8 * (cached >> 12 & 0xfff);
    return (struct rule){cached_kind(cached), 16 * (cached & 0xfff), ra_offset,
                         cached & CACHED_FP_NEXT_TO_RA ? ra_offset + 8 : 0};
}

struct rule usp_cached_rule(uint32_t cached);

/* 0 for a rule that does not fit. */
uint32_t usp_rule_squeeze(struct rule rule, bool inferred);

void usp_rule_cache_put(uint64_t key, uint32_t cached);

/* Returns the key_shift of a fresh range of keys for those addresses, or 0 if none is left. */
uint64_t usp_rule_cache_reserve(uint64_t start, uint64_t end);
