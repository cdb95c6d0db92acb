/* A hash table by name, beside an array that owns the totals. */
#include "profile/views/totals.h"

#include <inttypes.h>
#include <string.h>

#include "profile/formats/table.h"
#include "profile/text.h"

struct totals {
    GHashTable *by_name;
    GPtrArray *list;
};

struct totals *totals_new(void)
{
    struct totals totals = {g_hash_table_new(g_str_hash, g_str_equal),
                            g_ptr_array_new_with_free_func(g_free)};
    return g_memdup2(&totals, sizeof totals);
}

void totals_free(struct totals *totals)
{
    g_hash_table_unref(totals->by_name);
    g_ptr_array_unref(totals->list);
    g_free(totals);
}

struct total *totals_add(struct totals *totals, const char *name, struct profile_value value)
{
    struct total *total = g_hash_table_lookup(totals->by_name, name);
    if (!total) {
        size_t size = strlen(name) + 1;
        total = g_malloc0(sizeof *total + size);
        memcpy(total->name, name, size);
        g_hash_table_insert(totals->by_name, total->name, total);
        g_ptr_array_add(totals->list, total);
    }
    value_add(&total->value, value);
    return total;
}

static int heaviest_first(const void *left, const void *right)
{
    const struct total *a = *(struct total *const *)left, *b = *(struct total *const *)right;
    int order = (a->value.weight < b->value.weight) - (a->value.weight > b->value.weight);
    return order ? order : strcmp(a->name, b->name);
}

const GPtrArray *totals_sorted(struct totals *totals)
{
    g_ptr_array_sort(totals->list, heaviest_first);
    return totals->list;
}

void totals_append_row(const struct profile *profile, const struct total *total, uint64_t whole,
                       GString *out)
{
    table_append_cost(profile, total->value.weight, whole, out);
    g_string_append_printf(out, "%9" PRIu64 "  ", total->value.count);
    text_append_printable(out, total->name);
    g_string_append_c(out, '\n');
}
