/* The profile in memory. profile.h states the invariants. */
#include "profile/profile.h"

#include <string.h>

#include "profile/text.h"

/* An interner whose id 0 is `size` zero bytes. */
static struct interner *table_new(size_t size)
{
    static const uint64_t zeros[4];
    struct interner *table = interner_new();
    interner_add(table, zeros, size);
    return table;
}

struct profile *profile_new(void)
{
    struct profile *profile = g_new(struct profile, 1);
    *profile = (struct profile){
        .samples = g_array_new(false, false, sizeof(struct profile_sample)),
        .events = g_array_new(false, false, sizeof(struct profile_event)),
        .notes = g_array_new(false, false, sizeof(uint32_t)),
        .levels = g_array_new(false, false, sizeof(struct profile_level)),
        .source_lines = g_array_new(false, false, sizeof(struct profile_source_line)),
        .strings = table_new(0),
        .modules = table_new(sizeof(struct profile_module)),
        .frames = table_new(sizeof(struct profile_frame)),
        .stacks = stack_set_new(),
        .flat_stack = g_array_new(false, false, sizeof(uint32_t)),
        .label_sets = table_new(0),
        .origins = table_new(sizeof(struct profile_origin)),
        .sums = interner_new(),
        .measures = g_array_new(false, false, sizeof(struct profile_measure)),
        .values = g_array_new(false, false, sizeof(struct profile_value)),
    };
    profile_intern_stack(profile, NULL, 0);
    profile->measure = profile_intern(profile, "cpu");
    profile->unit = profile_intern(profile, "nanoseconds");
    return profile;
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    g_array_unref(profile->samples);
    g_array_unref(profile->events);
    g_array_unref(profile->notes);
    g_array_unref(profile->source_lines);
    g_array_unref(profile->levels);
    interner_free(profile->strings);
    interner_free(profile->modules);
    interner_free(profile->frames);
    stack_set_clear(&profile->stacks);
    g_array_unref(profile->flat_stack);
    interner_free(profile->label_sets);
    interner_free(profile->origins);
    interner_free(profile->sums);
    g_array_unref(profile->measures);
    g_array_unref(profile->values);
    g_free(profile);
}

uint32_t profile_intern(struct profile *profile, const char *text)
{
    return text ? profile_intern_bytes(profile, text, strlen(text)) : 0;
}

uint32_t profile_intern_bytes(struct profile *profile, const char *text, size_t size)
{
    if (size == 0 || g_utf8_validate_len(text, size, NULL))
        return interner_add(profile->strings, text, size);

    g_autoptr(GString) valid = g_string_sized_new(size);
    text_append_valid(valid, text, size);
    return interner_add(profile->strings, valid->str, valid->len);
}

uint32_t profile_intern_module(struct profile *profile, const char *path, const char *build_id)
{
    struct profile_module module;
    module.path = profile_intern(profile, path);
    module.build_id = profile_intern(profile, build_id);
    return interner_add(profile->modules, &module, sizeof module);
}

uint32_t profile_intern_frame(struct profile *profile, struct profile_frame frame)
{
    return interner_add(profile->frames, &frame, sizeof frame);
}

uint32_t profile_intern_stack(struct profile *profile, const uint32_t *leaf_first, size_t depth)
{
    return stack_set_add(&profile->stacks, leaf_first, depth);
}

uint32_t profile_intern_origin(struct profile *profile, struct profile_origin origin)
{
    return interner_add(profile->origins, &origin, sizeof origin);
}

uint32_t profile_with_label(struct profile *profile, uint32_t labels, const char *key,
                            const char *value)
{
    struct profile_label added;
    added.key = profile_intern(profile, key);
    added.value = profile_intern(profile, value);

    /* Sorted by key, so that the order of the calls does not matter. */
    struct profile_labels old = profile_labels(profile, labels);
    g_autofree struct profile_label *items = g_new(struct profile_label, old.count + 1);
    size_t count = 0;
    for (size_t i = 0; i < old.count; i++)
        if (old.items[i].key < added.key)
            items[count++] = old.items[i];
    items[count++] = added;
    for (size_t i = 0; i < old.count; i++)
        if (old.items[i].key > added.key)
            items[count++] = old.items[i];
    return interner_add(profile->label_sets, items, count * sizeof *items);
}

void profile_note(struct profile *profile, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    uint32_t strings_before = interner_count(profile->strings);
    uint32_t note = profile_intern(profile, text);
    for (guint i = 0; note < strings_before && i < profile->notes->len; i++)
        if (g_array_index(profile->notes, uint32_t, i) == note)
            return;
    g_array_append_val(profile->notes, note);
}

const char *profile_string(const struct profile *profile, uint32_t id)
{
    return interner_value(profile->strings, id);
}

const struct profile_module *profile_module(const struct profile *profile, uint32_t id)
{
    return interner_value(profile->modules, id);
}

const struct profile_frame *profile_frame(const struct profile *profile, uint32_t id)
{
    return interner_value(profile->frames, id);
}

struct profile_stack profile_stack(const struct profile *profile, uint32_t id)
{
    return stack_flatten(stack_set_get(&profile->stacks, id), profile->flat_stack);
}

const struct profile_origin *profile_origin(const struct profile *profile, uint32_t id)
{
    return interner_value(profile->origins, id);
}

struct profile_labels profile_labels(const struct profile *profile, uint32_t id)
{
    size_t size = interner_size(profile->label_sets, id);
    return (struct profile_labels){interner_value(profile->label_sets, id),
                                   size / sizeof(struct profile_label)};
}

const char *profile_label(const struct profile *profile, uint32_t labels, const char *key)
{
    struct profile_labels set = profile_labels(profile, labels);
    for (size_t i = 0; i < set.count; i++)
        if (strcmp(profile_string(profile, set.items[i].key), key) == 0)
            return profile_string(profile, set.items[i].value);
    return NULL;
}

int profile_order_by_time(const void *left, const void *right)
{
    const struct profile_sample *const *a = left, *const *b = right;
    return ((*a)->time_ns > (*b)->time_ns) - ((*a)->time_ns < (*b)->time_ns);
}

bool profile_weighs_time(const struct profile *profile)
{
    return strcmp(profile_string(profile, profile->unit), "nanoseconds") == 0;
}

bool profile_weighs_evenly(const struct profile *profile)
{
    for (guint i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        if (sample->weight != sample->count * profile->period)
            return false;
    }
    return profile_weighs_time(profile);
}

struct profile_totals profile_totals(const struct profile *profile, bool baseline)
{
    struct profile_totals totals = {0};
    for (guint i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        if (sample->baseline != baseline)
            continue;
        totals.count += sample->count;
        totals.weight += sample->weight;
        totals.whole += sample->cut_reason ? 0 : sample->count;
    }
    return totals;
}
