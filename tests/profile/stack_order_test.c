/* The sort of stacks, against a plain comparison of neighbours. */
#include "support/test.h"
#include <glib.h>

#include "profile/stack_order.h"

enum { MOST_STACKS = 130, MOST_FRAMES = 6 };

static uint32_t from_root(struct profile_stack stack, size_t level)
{
    return stack.frames[stack.depth - 1 - level];
}

static void assert_follows(const struct keyed_stack *before, const struct keyed_stack *after)
{
    struct profile_stack a = before->stack, b = after->stack;
    size_t shared = 0;
    while (shared < MIN(a.depth, b.depth) && from_root(a, shared) == from_root(b, shared))
        shared++;
    assert_int_equal(after->shared, shared);
    if (shared < MIN(a.depth, b.depth))
        assert_true(from_root(a, shared) < from_root(b, shared));
    else
        assert_true(a.depth < b.depth || (a.depth == b.depth && before->key < after->key));
}

static void any_number_of_stacks_ends_in_order(G_GNUC_UNUSED void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint32_t frames[MOST_STACKS][MOST_FRAMES];
    struct keyed_stack stacks[MOST_STACKS];
    for (uint32_t count = 0; count <= MOST_STACKS; count++) {
        for (uint32_t i = 0; i < count; i++) {
            for (size_t frame = 0; frame < MOST_FRAMES; frame++)
                frames[i][frame] = g_rand_int_range(random, 0, 3);
            struct profile_stack stack = {.frames = frames[i],
                                          .depth = g_rand_int_range(random, 0, MOST_FRAMES + 1)};
            stacks[i] = (struct keyed_stack){stack, .key = i};
        }
        stack_order_sort(stacks, count);
        for (uint32_t i = 1; i < count; i++)
            assert_follows(&stacks[i - 1], &stacks[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_number_of_stacks_ends_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
