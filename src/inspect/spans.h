/* Sets of addresses, as GArrays of struct span. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct span {
    uint64_t start, end;
};

#define SPAN_AT(spans, index) g_array_index(spans, struct span, index)

GArray *spans_new(void);

/* In any order. An empty span is left out. */
void spans_add(GArray *spans, uint64_t start, uint64_t end);

void spans_sort(GArray *spans);

/* Sorts, and joins those that touch. The functions below need that done. */
void spans_merge(GArray *spans);

uint64_t spans_size(const GArray *spans);

/* The index of the first span that ends after `address`. */
size_t spans_search(const GArray *spans, uint64_t address);

/* How many addresses lie both in `spans` and in `other`. */
uint64_t spans_overlap(const GArray *spans, struct span other);
