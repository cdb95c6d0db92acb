/* Stacks that share their roots, and their sort, against plain arrays. */
#include "support/test.h"
#include <glib.h>
#include <stdbool.h>

#include "profile/stack_order.h"

enum { MOST_STACKS = 130, MOST_FRAMES = 3 * STACK_BLOCK };

static uint32_t from_root(struct profile_stack stack, size_t level)
{
    return stack.frames[stack.depth - 1 - level];
}

static void assert_follows(const struct profile_stack *plain, const struct keyed_stack *before,
                           const struct keyed_stack *after)
{
    struct profile_stack a = plain[before->key], b = plain[after->key];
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
    static uint32_t frames[MOST_STACKS][MOST_FRAMES];
    struct profile_stack plain[MOST_STACKS];
    struct keyed_stack stacks[MOST_STACKS];
    g_autoptr(GArray) scratch = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t count = 0; count <= MOST_STACKS; count++) {
        g_auto(StackSet) set = stack_set_new();
        /* Shallow stacks that differ soon, or deep ones that go on alike for whole blocks. */
        int deepest = count % 2 ? MOST_FRAMES : 6;
        for (uint32_t i = 0; i < count; i++) {
            for (size_t frame = 0; frame < MOST_FRAMES; frame++)
                frames[i][frame] = g_rand_int_range(random, 0, deepest) < 2;
            size_t depth = g_rand_int_range(random, 0, deepest + 1);
            plain[i] = (struct profile_stack){frames[i], depth};
            uint32_t id = stack_set_add(&set, frames[i], depth);
            assert_int_equal(stack_set_add(&set, frames[i], depth), id);
            stacks[i] = (struct keyed_stack){stack_set_get(&set, id), .key = i};
            struct profile_stack flat = stack_flatten(stacks[i].stack, scratch);
            assert_int_equal(flat.depth, depth);
            assert_memory_equal(flat.frames, frames[i], depth * sizeof **frames);
        }
        stack_order_sort(stacks, count);
        for (uint32_t i = 1; i < count; i++)
            assert_follows(plain, &stacks[i - 1], &stacks[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_number_of_stacks_ends_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
