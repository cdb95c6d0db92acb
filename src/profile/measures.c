/* A profile's measures, and its samples' values in each. */
#include "profile/intake.h"
#include "profile/text.h"

struct profile_measure profile_measure(const struct profile *profile, size_t index)
{
    if (profile->measures->len)
        return g_array_index(profile->measures, struct profile_measure, index);
    const char *name = profile_string(profile, profile->measure);
    const char *unit = profile_string(profile, profile->unit);
    return (struct profile_measure){name, unit, name, unit, profile->period};
}

static const char *kept(struct profile *profile, const char *text)
{
    return profile_string(profile, profile_intern(profile, text));
}

static void describe_shown(struct profile *profile)
{
    struct profile_measure shown = profile_measure(profile, profile->shown);
    profile->measure = profile_intern(profile, shown.name);
    profile->unit = profile_intern(profile, shown.unit);
    profile->period = g_str_equal(shown.unit, shown.event_unit) ? shown.period : 0;
}

void profile_declare(struct profile *profile, const struct profile_measure *measures, size_t count)
{
    g_array_set_size(profile->measures, 0);
    for (const struct profile_measure *given = measures; given < measures + count; given++) {
        struct profile_measure copy = {
            kept(profile, given->name), kept(profile, given->unit),
            kept(profile, given->event ? given->event : given->name),
            kept(profile, given->event ? given->event_unit : given->unit), given->period};
        g_array_append_val(profile->measures, copy);
    }
    describe_shown(profile);
}

static struct profile_value *row_at(const struct profile *profile, size_t index)
{
    size_t width = profile->measures->len;
    return width > 1 ? &g_array_index(profile->values, struct profile_value, index * width)
                     : &g_array_index(profile->samples, struct profile_sample, index).value;
}

const struct profile_value *profile_values(const struct profile *profile,
                                           const struct profile_sample *sample)
{
    return row_at(profile, sample - profile_sample(profile, 0));
}

void profile_show(struct profile *profile, size_t index)
{
    profile->shown = index;
    describe_shown(profile);
    for (guint i = 0; i < profile->samples->len; i++)
        g_array_index(profile->samples, struct profile_sample, i).value = row_at(profile, i)[index];
}

uint32_t profile_sample_key(const struct profile *profile, struct interner *keys,
                            const struct profile_sample *sample, const struct profile_value *values)
{
    size_t width = profile_measure_count(profile);
    uint32_t magnitudes = 0;
    if (profile->comparison || (!profile->timed && (sample->off_cpu || width > 1)))
        for (size_t i = 0; i < width; i++)
            magnitudes =
                67 * magnitudes + g_bit_storage(values[i].weight / MAX(values[i].count, 1));
    uint32_t key[] = {sample->stack, sample->origin, sample->cut_reason,
                      sample->off_cpu | sample->baseline << 1 | magnitudes << 2};
    return interner_add(keys, key, sizeof key);
}

void profile_add_values(struct profile *profile, struct profile_sample sample,
                        const struct profile_value *values)
{
    size_t width = profile_measure_count(profile), index = profile->samples->len;
    if (!profile->timed) {
        index = profile_sample_key(profile, profile->sums, &sample, values);
        sample.time_ns = 0;
    }
    if (index >= profile->samples->len) {
        sample.value = values[profile->shown];
        g_array_append_val(profile->samples, sample);
        if (width > 1)
            g_array_append_vals(profile->values, values, width);
        return;
    }
    struct profile_value *sums = row_at(profile, index);
    for (size_t i = 0; i < width; i++) {
        sums[i].count += values[i].count;
        sums[i].weight += values[i].weight;
    }
    g_array_index(profile->samples, struct profile_sample, index).value = sums[profile->shown];
}

void profile_add(struct profile *profile, struct profile_sample sample)
{
    g_assert(profile->measures->len <= 1);
    profile_add_values(profile, sample, &sample.value);
}

/* After a change to what tells samples apart. */
static void add_again(struct profile *profile)
{
    g_autoptr(GArray) samples = profile->samples;
    g_autoptr(GArray) values = profile->values;
    profile->samples = g_array_new(false, false, sizeof(struct profile_sample));
    profile->values = g_array_new(false, false, sizeof(struct profile_value));
    interner_free(profile->sums);
    profile->sums = interner_new();
    size_t width = profile_measure_count(profile);
    for (size_t i = 0; i < samples->len; i++) {
        const struct profile_sample *sample = &g_array_index(samples, struct profile_sample, i);
        if (width > 1)
            profile_add_values(profile, *sample,
                               &g_array_index(values, struct profile_value, i * width));
        else if (sample->count || sample->weight)
            profile_add(profile, *sample);
    }
}

void profile_drop_times(struct profile *profile)
{
    if (!profile->timed)
        return;
    profile->timed = false;
    add_again(profile);
}

void profile_keep_shown(struct profile *profile)
{
    if (profile_measure_count(profile) == 1)
        return;
    struct profile_measure shown = profile_measure(profile, profile->shown);
    profile->shown = 0;
    profile_declare(profile, &shown, 1);
    add_again(profile);
}

static void weigh_by_count(struct profile *profile)
{
    profile_keep_shown(profile);
    struct profile_measure counts = profile_measure(profile, 0);
    counts.name = "samples";
    counts.unit = "count";
    profile_declare(profile, &counts, 1);
    for (guint i = 0; i < profile->samples->len; i++)
        row_at(profile, i)->weight = row_at(profile, i)->count;
}

bool profile_show_named(struct profile *profile, const char *name, GError **error)
{
    g_autoptr(GString) offered = g_string_new(NULL);
    for (size_t i = 0; i < profile_measure_count(profile); i++) {
        if (g_str_equal(profile_measure(profile, i).name, name)) {
            profile_show(profile, i);
            return true;
        }
        text_append_printable(g_string_append(offered, i ? ", " : ""),
                              profile_measure(profile, i).name);
    }
    if (!g_str_equal(name, "samples"))
        return intake_refuse(error, "it does not measure '%s', but %.1000s", name, offered->str);
    weigh_by_count(profile);
    return true;
}
