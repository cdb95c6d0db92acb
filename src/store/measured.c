/* Selects a measure's series, and joins its weights to its samples. */
#include "store/measured.h"

enum part { PART_WEIGHTS, PART_SAMPLES };

/* The caller frees its matchers. */
static struct selection select_part(const struct question *question, enum part part,
                                    bool only_hosts)
{
    struct selection selection = question->selection;
    struct matcher *matchers = g_new(struct matcher, selection.matcher_count + 1);
    size_t count = 0;
    /* A host series has no label of a process to match. */
    for (size_t i = 0; i < selection.matcher_count; i++)
        if (!only_hosts || !label_is_per_process(selection.matchers[i].key))
            matchers[count++] = selection.matchers[i];
    g_autofree char *value = g_strconcat(question->measure ? question->measure->name : "",
                                         part == PART_SAMPLES ? SAMPLES_SUFFIX : "", NULL);
    matchers[count++] = (struct matcher){MEASURE_LABEL, g_intern_string(value), false};
    selection.matchers = matchers;
    selection.matcher_count = count;
    return selection;
}

static GArray *total_part(struct store *store, const struct question *question, enum part part,
                          bool only_hosts, GError **error)
{
    struct selection selection = select_part(question, part, only_hosts);
    g_autoptr(GArray) totals = g_array_new(false, false, sizeof(struct label_total));
    bool ok = store->total(store, &selection, totals, error);
    g_free((void *)selection.matchers);
    return ok ? g_steal_pointer(&totals) : NULL;
}

bool answer_coverage(struct store *store, const struct question *question,
                     struct label_total *coverage, GError **error)
{
    g_autoptr(GArray) totals = total_part(store, question, PART_WEIGHTS, true, error);
    *coverage = (struct label_total){0};
    for (size_t i = 0; totals && i < totals->len; i++)
        if (!*g_array_index(totals, struct label_total, i).label)
            *coverage = g_array_index(totals, struct label_total, i);
    return totals != NULL;
}

/* What stored counts are to be divided by: for a level, the seconds in which any agent ran. 0 on
 * failure. */
static uint64_t find_divisor(struct store *store, const struct question *question, GError **error)
{
    struct label_total coverage;
    if (!question->measure || !question->measure->is_level)
        return 1;
    if (!answer_coverage(store, question, &coverage, error))
        return 0;
    return MAX(MIN(coverage.seconds, (uint64_t)(coverage.last - coverage.first)), 1);
}

/* Whatever has a weight keeps a sample. */
static struct profile_value value_of(enum part part, uint64_t stored, uint64_t divisor)
{
    if (part == PART_SAMPLES)
        return (struct profile_value){.count = (stored + divisor - 1) / divisor};
    return (struct profile_value){.weight = (stored + divisor / 2) / divisor};
}

static bool sum_part(struct store *store, const struct question *question, enum part part,
                     const char *const *keys, GArray *sums, GError **error)
{
    struct selection selection = select_part(question, part, false);
    bool ok = store->sum(store, &selection, keys, sums, error);
    g_free((void *)selection.matchers);
    return ok;
}

bool measured_sums(struct store *store, const struct question *question, const char *const *keys,
                   GArray *sums, GError **error)
{
    if (!question->measure)
        return sum_part(store, question, PART_WEIGHTS, keys, sums, error);
    uint64_t divisor = find_divisor(store, question, error);
    for (enum part part = PART_WEIGHTS; part <= PART_SAMPLES; part++) {
        size_t first = sums->len;
        if (!divisor || !sum_part(store, question, part, keys, sums, error))
            return false;
        for (size_t i = first; i < sums->len; i++) {
            struct stack_sum *sum = &g_array_index(sums, struct stack_sum, i);
            struct profile_value value = value_of(part, sum->count, divisor);
            sum->count = value.count;
            sum->weight = value.weight;
        }
    }
    return true;
}

GArray *answer_totals(struct store *store, const struct question *question, GError **error)
{
    if (!question->measure)
        return total_part(store, question, PART_WEIGHTS, false, error);
    uint64_t divisor = find_divisor(store, question, error);
    g_autoptr(GArray) joined = g_array_new(false, false, sizeof(struct label_total));
    g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
    for (enum part part = PART_WEIGHTS; part <= PART_SAMPLES; part++) {
        g_autoptr(GArray) totals = divisor ? total_part(store, question, part, false, error) : NULL;
        if (!totals)
            return NULL;
        for (size_t i = 0; i < totals->len; i++) {
            struct label_total total = g_array_index(totals, struct label_total, i);
            struct profile_value value = value_of(part, total.count, divisor);
            total.count = value.count;
            total.weight = value.weight;
            if (part == PART_SAMPLES)
                total.seconds = total.lost = 0;
            if (!label_value(total.label, MEASURE_LABEL))
                label_totals_add(joined, indexes, total.label, total);
        }
    }
    return g_steal_pointer(&joined);
}
