/* Flattened spans against a search through all of them. */
#include <glib.h>

#include "support/test.h"
#include "symbols/spans.h"

enum { ROUNDS = 300, MAX_SPANS = 60, WIDTH = 700 };

static uint32_t innermost(const struct span *spans, size_t count, uint64_t address)
{
    const struct span *best = NULL;
    for (const struct span *each = spans; each < spans + count; each++)
        if (address >= each->start && address < each->end &&
            (!best || each->start > best->start ||
             (each->start == best->start &&
              (each->end < best->end || (each->end == best->end && each->rank > best->rank)))))
            best = each;
    return best ? best->value : SPAN_NONE;
}

static void the_innermost_span_wins(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t base = round % 2 ? 0xffffffff80ffff00 : 0;
        struct span spans[MAX_SPANS];
        struct buffer edges = {0};
        size_t count = round % MAX_SPANS;
        for (uint32_t i = 0; i < count; i++) {
            uint64_t start = base + g_rand_int(random) % 30 * 20;
            spans[i] = (struct span){start, start + g_rand_int(random) % 5 * 20, i,
                                     g_rand_int(random) % 2};
            usp_spans_add(&edges, spans[i]);
        }
        usp_spans_flatten(&edges);
        for (uint64_t address = base - 1; address != base + WIDTH; address++)
            assert_int_equal(edges_value_at(buffer_bytes(&edges), address),
                             innermost(spans, count, address));
        buffer_free(&edges);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_innermost_span_wins)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
