/* The compact table: address -> packed rule, for a whole binary. eBPF compiles this file too.
 *
 * A table is an array of 32-bit words with no pointers, so the same bytes serve a heap and a map:
 *
 *   header   TABLE_HEADER_WORDS
 *   pages    for each 4 KiB of code and one more: the index of the word with its first row
 *   rows     sorted: | offset in the page:12 | gap:4 | rule number:16 |
 *   rules    the distinct ones, TABLE_RULE_WORDS each. Number 0 is RULE_NONE.
 *
 * 1. A row holds up to the next row, less that row's gap. Gaps spare a row for the padding between
 *    functions, and never reach into another page.
 * 2. A page's first row starts at offset 0, or the bytes before it have no rule.
 */
#pragma once

#include "arch/rule.h"

enum table_header {
    TABLE_BASE_LOW, /* the link-time address of page 0 */
    TABLE_BASE_HIGH,
    TABLE_PAGE_COUNT,
    TABLE_RULES, /* the index of the first rule's first word */
    TABLE_SIZE,  /* in words, of everything */
    TABLE_HEADER_WORDS,
};

enum {
    TABLE_PAGE_BITS = 12,
    TABLE_OFFSET_SHIFT = 20,
    TABLE_GAP_SHIFT = 16,
    TABLE_MAX_GAP = 15,
    TABLE_MAX_RULE = 0xffff,
    TABLE_RULE_WORDS = 3, /* | cfa_offset:29 | kind:3 |, ra_offset, fp_offset */
    TABLE_KIND_BITS = 3,
};

typedef uint32_t table_word_fn(const void *table, uint32_t index);

static inline __attribute__((always_inline)) struct rule
table_lookup_with(table_word_fn *word, const void *table, uint64_t address)
{
    const struct rule none = {RULE_NONE, 0, 0, 0};
    address -= (uint64_t)word(table, TABLE_BASE_HIGH) << 32 | word(table, TABLE_BASE_LOW);
    uint64_t page = address >> TABLE_PAGE_BITS;
    if (page >= word(table, TABLE_PAGE_COUNT))
        return none;

    uint32_t offset = address & ((1U << TABLE_PAGE_BITS) - 1);
    uint32_t first = word(table, TABLE_HEADER_WORDS + page);
    uint32_t end = word(table, TABLE_HEADER_WORDS + page + 1);
    /* Finds the first row that starts past the offset. The bound is for eBPF's verifier. */
    uint32_t next = first;
    for (uint32_t count = end - first, i = 0; count && i <= TABLE_PAGE_BITS; i++) {
        uint32_t half = count / 2;
        if (word(table, next + half) >> TABLE_OFFSET_SHIFT <= offset)
            next += count - half;
        count = half;
    }
    if (next == first)
        return none;
    if (next != end) {
        uint32_t row = word(table, next);
        if (offset + (row >> TABLE_GAP_SHIFT & TABLE_MAX_GAP) >= row >> TABLE_OFFSET_SHIFT)
            return none;
    }

    uint32_t number = word(table, next - 1) & TABLE_MAX_RULE;
    uint32_t at = word(table, TABLE_RULES) + number * TABLE_RULE_WORDS;
    uint32_t head = word(table, at);
    return (struct rule){head & ((1U << TABLE_KIND_BITS) - 1), head >> TABLE_KIND_BITS,
                         word(table, at + 1), word(table, at + 2)};
}

static inline uint32_t table_word_in_memory(const void *table, uint32_t index)
{
    return ((const uint32_t *)table)[index];
}

/* The rule at a link-time address. */
static inline struct rule table_lookup(const uint32_t *table, uint64_t address)
{
    return table_lookup_with(table_word_in_memory, table, address);
}
