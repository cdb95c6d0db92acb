/* Sampling by size. Samples fall on allocated bytes as a Poisson process, so a block of `size` is
 * taken with the chance 1 - exp(-size / sample_bytes), whatever came before it. Dividing by that
 * chance gives sums with no bias.
 */
#pragma once

#include "heap/process.h"

/* Called once `bytes_to_sample` has run out. Whether that block is a sample; draws the next gap. */
bool usp_heap_sample(void);

/* What a sampled block stands for. */
struct heap_amount usp_heap_estimate(uint64_t size);

/* An empty block must have a chance too. */
static inline uint64_t sampled_size(uint64_t size)
{
    return size + !size;
}

enum { FILTER_BITS = 17 };

/* A counting Bloom filter of sampled addresses, which lets most frees pass after one load. A
 * counter that fills up stays full, as do those that a forked child inherits. */
extern HIDDEN _Atomic uint8_t usp_heap_filter[1 << FILTER_BITS];

/* Neighbouring blocks share a cache line. */
static inline _Atomic uint8_t *filter_counter(uint64_t address)
{
    return &usp_heap_filter[(address >> 4 ^ address >> (4 + FILTER_BITS)) % (1 << FILTER_BITS)];
}

void usp_heap_filter_change(uint64_t address, int change);
