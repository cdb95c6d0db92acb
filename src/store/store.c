/* What all stores share: selecting series, and summing by label. */
#include "store/store.h"

struct store *store_open(const struct destination_options *options, GError **error)
{
    return (struct store *)destination_open(options, STORE_READ, error);
}

void store_close(struct store *store)
{
    destination_close((struct destination *)store);
}

static bool is_offered(const struct selection *selection, const char *key, const char *value)
{
    for (size_t i = 0; i < selection->matcher_count; i++) {
        const struct matcher *matcher = &selection->matchers[i];
        if (!matcher->negated && !strcmp(matcher->key, key) && !strcmp(matcher->value, value))
            return true;
    }
    return false;
}

bool selection_matches(const struct selection *selection, struct bytes labels)
{
    for (size_t i = 0; i < selection->matcher_count; i++) {
        const struct matcher *matcher = &selection->matchers[i];
        const char *value = labels_value(labels, matcher->key);
        if (matcher->negated ? !strcmp(value, matcher->value)
                             : !is_offered(selection, matcher->key, value))
            return false;
    }
    return true;
}

void label_total_add(struct label_total *total, const struct label_total *part)
{
    if (!total->label) {
        *total = *part;
        return;
    }
    total->count += part->count;
    total->weight += part->weight;
    total->seconds += part->seconds;
    total->lost += part->lost;
    total->first = MIN(total->first, part->first);
    total->last = MAX(total->last, part->last);
}

void label_totals_add(GArray *totals, GHashTable *indexes, const char *label,
                      struct label_total part)
{
    part.label = g_intern_string(label);
    void *index;
    if (g_hash_table_lookup_extended(indexes, part.label, NULL, &index)) {
        label_total_add(&g_array_index(totals, struct label_total, GPOINTER_TO_UINT(index)), &part);
    } else {
        g_hash_table_insert(indexes, (void *)part.label, GUINT_TO_POINTER(totals->len));
        g_array_append_val(totals, part);
    }
}
