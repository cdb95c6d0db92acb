/* Turns a profile into a batch, by sorting its samples into series. */
#include "store/batch.h"

#include <stdlib.h>

#include "store/wire.h"

enum { CONTAINER_ID_LENGTH = 64, SHORT_CONTAINER_ID_LENGTH = 12 };

static void series_free(void *data)
{
    struct series *series = data;
    g_string_free(series->labels, true);
    g_array_unref(series->counts);
    g_free(series);
}

struct batch *batch_new(struct batch_header header)
{
    struct batch *batch = g_new(struct batch, 1);
    *batch = (struct batch){header, g_ptr_array_new_with_free_func(series_free)};
    return batch;
}

void batch_free(struct batch *batch)
{
    if (!batch)
        return;
    g_ptr_array_unref(batch->series);
    g_free(batch);
}

GPtrArray *batches_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)batch_free);
}

struct series *batch_add_series(struct batch *batch, struct bytes labels)
{
    struct series *series = g_new0(struct series, 1);
    series->labels = g_string_new_len((const char *)labels.data, labels.size);
    series->counts = g_array_new(false, false, sizeof(struct stack_count));
    g_ptr_array_add(batch->series, series);
    return series;
}

bool label_is_per_process(const char *key)
{
    static const char *const keys[] = {"process", "cgroup", "container", "build_id", NULL};
    return g_strv_contains(keys, key);
}

const char *labels_next(struct bytes labels, const char *label)
{
    return bytes_string(labels, label ? label + strlen(label) + 1 - (const char *)labels.data : 0);
}

const char *label_value(const char *label, const char *key)
{
    size_t length = strlen(key);
    return strncmp(label, key, length) == 0 && label[length] == '=' ? label + length + 1 : NULL;
}

const char *labels_value(struct bytes labels, const char *key)
{
    for (const char *label = NULL; (label = labels_next(labels, label));)
        if (label_value(label, key))
            return label_value(label, key);
    return "";
}

/* Docker, Podman, containerd and CRI-O all put the container's id in its cgroup's name. Returns
 * the innermost, as short as `docker ps` shows it, or NULL. */
static char *container_of(const char *cgroup)
{
    const char *id = NULL;
    for (const char *at = cgroup; at && *at;) {
        size_t digits = strspn(at, "0123456789abcdef");
        if (digits == CONTAINER_ID_LENGTH)
            id = at;
        at += MAX(digits, 1);
    }
    return g_strndup(id, SHORT_CONTAINER_ID_LENGTH);
}

/* A value has no white space around it, so that it can be selected as it is shown. */
static void add_label(GPtrArray *labels, const char *key, const char *value)
{
    g_autofree char *trimmed = g_strstrip(g_strdup(value ? value : ""));
    if (*trimmed)
        g_ptr_array_add(labels, g_strconcat(key, "=", trimmed, NULL));
}

static int compare_labels(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static GString *labels_of(const struct profile *profile, uint32_t origin_id,
                          char *const *host_labels)
{
    const struct profile_origin *origin = profile_origin(profile, origin_id);
    const char *cgroup = profile_label(profile, origin->labels, "cgroup");
    g_autofree char *container = container_of(cgroup);
    g_autoptr(GPtrArray) labels = g_ptr_array_new_with_free_func(g_free);
    add_label(labels, "process", profile_string(profile, origin->process));
    add_label(labels, "cgroup", cgroup);
    add_label(labels, "container", container);
    add_label(labels, "build_id", profile_label(profile, origin->labels, "build_id"));
    for (char *const *label = host_labels; *label; label++)
        g_ptr_array_add(labels, g_strdup(*label));
    g_ptr_array_sort(labels, compare_labels);

    GString *joined = g_string_new(NULL);
    for (size_t i = 0; i < labels->len; i++)
        g_string_append_len(joined, labels->pdata[i], strlen(labels->pdata[i]) + 1);
    return joined;
}

int stack_count_compare(const void *left, const void *right)
{
    const struct stack_count *a = left, *b = right;
    return (a->stack > b->stack) - (a->stack < b->stack);
}

/* Threads, and the lines of a function, are no longer told apart. */
static void merge_equal_stacks(GArray *counts)
{
    g_array_sort(counts, stack_count_compare);
    struct stack_count *items = (struct stack_count *)counts->data;
    size_t kept = 0;
    for (size_t i = 0; i < counts->len; i++) {
        if (kept && items[kept - 1].stack == items[i].stack)
            items[kept - 1].count += items[i].count;
        else
            items[kept++] = items[i];
    }
    g_array_set_size(counts, kept);
}

/* Which value of each sample a set of series counts. */
struct column {
    size_t measure;
    bool is_weight;
    uint64_t factor;
};

static void add_column(struct batch *batch, const struct profile *profile, const uint64_t *keys,
                       char *const *host_labels, struct column column)
{
    size_t first = batch->series->len;
    struct interner *label_sets = interner_new(); /* ids are indexes from `first` */
    size_t origins = interner_count(profile->origins);
    g_autofree struct series **series_of = g_new(struct series *, origins);
    for (size_t origin = 0; origin < origins; origin++) {
        g_autoptr(GString) labels = labels_of(profile, origin, host_labels);
        size_t index = first + interner_add(label_sets, labels->str, labels->len);
        if (index == batch->series->len)
            batch_add_series(batch, bytes_of(labels));
        series_of[origin] = batch->series->pdata[index];
    }
    interner_free(label_sets);

    /* The empty origin came first. */
    struct series *host = batch->series->pdata[first];
    host->seconds = MAX(batch->header.end - batch->header.time, 0);
    host->lost = profile->lost;

    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        struct profile_value value = profile_values(profile, sample)[column.measure];
        struct stack_count entry = {keys[i], column.factor *
                                                 (column.is_weight ? value.weight : value.count)};
        if (entry.count)
            g_array_append_val(series_of[sample->origin]->counts, entry);
        series_of[sample->origin]->total += entry.count;
    }
    for (size_t i = batch->series->len; i-- > first;) {
        struct series *series = batch->series->pdata[i];
        merge_equal_stacks(series->counts);
        if (series != host && series->total == 0)
            g_ptr_array_remove_index_fast(batch->series, i);
    }
}

static void add_measure(struct batch *batch, const struct profile *profile, const uint64_t *keys,
                        char *const *host_labels, size_t index)
{
    const struct stored_measure *measure =
        stored_measure_named(profile_measure(profile, index).name);
    for (int is_weight = false; measure && is_weight <= true; is_weight++) {
        size_t count = g_strv_length((char **)host_labels);
        g_autofree char *label =
            g_strconcat(MEASURE_LABEL "=", measure->name, is_weight ? "" : SAMPLES_SUFFIX, NULL);
        g_autofree char **labels = g_new0(char *, count + 2);
        labels[0] = label;
        memcpy(labels + 1, host_labels, count * sizeof *labels);
        uint64_t factor = measure->is_level ? batch->header.end - batch->header.time : 1;
        add_column(batch, profile, keys, labels, (struct column){index, is_weight, factor});
    }
}

struct batch *batch_from_profile(struct batch_header header, const struct profile *profile,
                                 char *const *host_labels, struct names *names)
{
    struct batch *batch = batch_new(header);
    g_autofree uint64_t *keys = names_add_profile(names, profile);
    if (!stored_measure_named(profile_measure(profile, profile->shown).name)) {
        add_column(batch, profile, keys, host_labels, (struct column){profile->shown, false, 1});
        return batch;
    }
    /* Its counts stand for no time, and a level must last for some. */
    batch->header.period_ns = 0;
    batch->header.end = MAX(header.end, header.time + 1);
    for (size_t i = 0; i < profile_measure_count(profile); i++)
        add_measure(batch, profile, keys, host_labels, i);
    return batch;
}

bool batches_have_measures(const GPtrArray *batches)
{
    for (size_t i = 0; i < batches->len; i++) {
        const GPtrArray *series = ((const struct batch *)batches->pdata[i])->series;
        if (series->len &&
            *labels_value(bytes_of(((const struct series *)series->pdata[0])->labels),
                          MEASURE_LABEL))
            return true;
    }
    return false;
}
