/* Sorts stacks lexicographically from the root, so that those with a common root are adjacent. */
#pragma once

#include "profile/stack_set.h"

struct keyed_stack {
    struct shared_stack stack;
    uint32_t key;    /* the caller's own */
    uint32_t shared; /* once sorted: how many outer frames it shares with the one before */
};

/* Sorts stacks of one set by their ids. A stack comes before any that continue it, and equal ones
 * keep their order. */
void stack_order_sort(struct keyed_stack *stacks, size_t count);
