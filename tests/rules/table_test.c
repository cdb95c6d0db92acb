/* The compact table against a plain array with a rule for every byte. */
#include <glib.h>
#include <stdlib.h>

#include "rules/table_builder.h"
#include "support/test.h"

enum { SPAN = 40000 };
static const uint64_t BASE = 0x7f0000000ff0;

static struct rule rule_number(uint32_t number)
{
    return number ? (struct rule){RULE_SP + number % 2, 8 * number, 8, number % 5 * 8}
                  : (struct rule){0};
}

static void check_random_ranges(GRand *random)
{
    g_autofree uint32_t *expected = g_new0(uint32_t, SPAN);
    g_autoptr(GArray) starts = g_array_new(false, false, 2 * sizeof(int));
    int longest = 1 << g_rand_int_range(random, 1, 15),
        widest_gap = 1 << g_rand_int_range(random, 0, 14);
    for (int at = 0, size; at + (size = g_rand_int_range(random, 1, longest + 1)) < SPAN;) {
        uint32_t number = g_rand_int_range(random, 1, 20);
        g_array_insert_vals(starts, g_rand_int_range(random, 0, (int)starts->len + 1),
                            (int[]){at, at + size}, 1);
        while (size--)
            expected[at++] = number;
        at += g_rand_boolean(random) ? g_rand_int_range(random, 0, widest_gap) : 0;
    }

    struct table_builder *builder = usp_table_builder_new();
    for (const int *range = (int *)starts->data; range < (int *)starts->data + 2 * starts->len;
         range += 2)
        usp_table_builder_add(builder, BASE + range[0], BASE + range[1],
                              rule_number(expected[range[0]]));
    uint32_t *table = usp_table_builder_finish(builder);
    for (int at = -5000; at < SPAN + 5000; at++)
        assert_true(rule_equal(table_lookup(table, BASE + at),
                               rule_number(at >= 0 && at < SPAN ? expected[at] : 0)));
    free(table);
}

static void every_byte_has_its_rule_whatever_the_order_and_the_gaps(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 100; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        check_random_ranges(random);
    }
}

static void three_million_rows_fit_and_rules_past_the_last_number_are_complex(void **state)
{
    (void)state;
    enum { ROWS = 3000000 };
    struct table_builder *builder = usp_table_builder_new();
    for (uint32_t i = 0; i < ROWS; i++)
        usp_table_builder_add(builder, BASE + 9ULL * i, BASE + 9ULL * i + 9,
                              rule_number(1 + i % 70000));
    uint32_t *table = usp_table_builder_finish(builder);
    for (uint32_t i = 0; i < ROWS; i += 97) {
        struct rule rule = table_lookup(table, BASE + 9ULL * i + 8);
        assert_true(i % 70000 < 65534 ? rule_equal(rule, rule_number(1 + i % 70000))
                                      : rule.kind == RULE_COMPLEX);
    }
    free(table);
}

static void an_empty_table_has_no_rules_and_a_vast_one_is_refused(void **state)
{
    (void)state;
    uint32_t *table = usp_table_builder_finish(usp_table_builder_new());
    assert_int_equal(table_lookup(table, 0).kind, RULE_NONE);
    free(table);

    struct table_builder *builder = usp_table_builder_new();
    usp_table_builder_add(builder, 1, 2, rule_number(1));
    usp_table_builder_add(builder, BASE, BASE + 1, rule_number(1));
    assert_null(usp_table_builder_finish(builder));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_has_its_rule_whatever_the_order_and_the_gaps),
        cmocka_unit_test(three_million_rows_fit_and_rules_past_the_last_number_are_complex),
        cmocka_unit_test(an_empty_table_has_no_rules_and_a_vast_one_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
