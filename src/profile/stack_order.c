/* An LCP merge sort, which tracks the longest common prefix of neighbouring stacks.
 *
 * Neighbours share dozens of outer frames, and reading those again at each comparison would take
 * most of the time. Of two stacks that follow a third, the one that shares more with it comes
 * first, so most comparisons read no frame at all.
 */
#include "profile/stack_order.h"

#include <stdbool.h>
#include <string.h>

/* On entry, each head's `shared` is its LCP with the last stack output. Returns whether `left` goes
 * next, and updates the other head's to its LCP with that one. */
static bool goes_first(struct keyed_stack *left, struct keyed_stack *right)
{
    if (left->shared != right->shared)
        return left->shared > right->shared;
    struct shared_stack a = left->stack, b = right->stack;
    size_t level = stack_fork_level(a, b, left->shared);
    bool is_left = level == a.depth ||
                   (level < b.depth && stack_at_level(a, level) < stack_at_level(b, level));
    (is_left ? right : left)->shared = level;
    return is_left;
}

/* Stacks are scattered in memory, but `shared` says roughly where a comparison will start. */
static void prefetch_ahead(const struct keyed_stack *head, const struct keyed_stack *end)
{
    enum { AHEAD = 8 };
    if (end - head > AHEAD && head[AHEAD].stack.depth < STACK_BLOCK)
        __builtin_prefetch(head[AHEAD].stack.entry->leaves + head[AHEAD].stack.depth -
                           head[AHEAD].shared - 1);
}

/* `spare` has room for the first half. */
static void merge(struct keyed_stack *stacks, size_t half, size_t count, struct keyed_stack *spare)
{
    struct keyed_stack *left = memcpy(spare, stacks, half * sizeof *stacks), *right = stacks + half;
    for (struct keyed_stack *out = stacks; left < spare + half; out++) {
        bool is_left = right == stacks + count || goes_first(left, right);
        *out = is_left ? *left++ : *right++;
        prefetch_ahead(is_left ? left : right, is_left ? spare + half : stacks + count);
    }
}

/* Depth first, so that two runs are merged while their frames are still cached. */
static void sort(struct keyed_stack *stacks, size_t count, struct keyed_stack *spare)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    sort(stacks, half, spare);
    sort(stacks + half, count - half, spare);
    merge(stacks, half, count, spare);
}

void stack_order_sort(struct keyed_stack *stacks, size_t count)
{
    g_autofree struct keyed_stack *spare = g_new(struct keyed_stack, count / 2);
    for (size_t i = 0; i < count; i++)
        stacks[i].shared = 0;
    sort(stacks, count, spare);
}
