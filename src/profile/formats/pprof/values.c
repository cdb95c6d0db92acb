/* pprof has no field for the number of samples behind a value, which the noise test needs. Our own
 * files state it. In others it is worked out from the event and period that they declare. */
#include "profile/formats/pprof/values.h"

#include <math.h>

#include "profile/intake.h"

struct unit {
    const char *name, *base;
    uint64_t scale;
};

/* Times are kept in nanoseconds, and sizes in bytes. */
static struct unit unit_named(const char *name)
{
    static const struct unit units[] = {
        {"ns", "nanoseconds", 1},         {"microseconds", "nanoseconds", 1000},
        {"us", "nanoseconds", 1000},      {"milliseconds", "nanoseconds", 1000000},
        {"ms", "nanoseconds", 1000000},   {"seconds", "nanoseconds", 1000000000},
        {"s", "nanoseconds", 1000000000}, {"kilobytes", "bytes", 1 << 10},
        {"megabytes", "bytes", 1 << 20},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
        if (g_str_equal(name, units[i].name))
            return units[i];
    return (struct unit){name, name, 1};
}

static const char *name_at(struct pprof_tables *tables, size_t column)
{
    return pprof_text(tables, tables->file->sample_types[column]->type);
}

static struct unit unit_at(struct pprof_tables *tables, size_t column)
{
    return unit_named(pprof_text(tables, tables->file->sample_types[column]->unit));
}

/* A count comes before the quantity that it counts, which may be a count too. Prefers one that is
 * named as perf_to_profile names its samples. */
static size_t count_column_of(struct pprof_tables *tables, size_t column)
{
    if (g_str_equal(name_at(tables, 0), "samples"))
        return 0;
    if (column && g_str_has_suffix(name_at(tables, column - 1), "_sample"))
        return column - 1;
    while (column != SIZE_MAX && !g_str_equal(unit_at(tables, column).base, "count"))
        column--;
    return column;
}

static struct profile_measure measure_at(struct pprof_tables *tables, size_t column)
{
    const Pprof__Profile *file = tables->file;
    struct profile_measure measure = {.name = name_at(tables, column),
                                      .unit = unit_at(tables, column).base};
    Pprof__Event event = {.period = file->period};
    if (file->extras && column < file->extras->n_events) {
        event = *file->extras->events[column];
    } else if (file->period_type) {
        event.name = file->period_type->type;
        event.unit = file->period_type->unit;
    } else {
        return measure;
    }
    struct unit unit = unit_named(pprof_text(tables, event.unit));
    measure.event = pprof_text(tables, event.name);
    measure.event_unit = unit.base;
    measure.period = event.period * unit.scale;
    return measure;
}

static struct pprof_column column_of(struct pprof_tables *tables, size_t index,
                                     struct profile_measure measure)
{
    struct pprof_column column = {index, count_column_of(tables, index),
                                  unit_at(tables, index).scale, .count_step = 1};
    if (!measure.period)
        return column;
    if (g_str_equal(measure.unit, measure.event_unit))
        column.period = measure.period;
    if (column.count == SIZE_MAX || g_str_equal(name_at(tables, column.count), "samples"))
        return column;
    if (g_str_equal(name_at(tables, column.count), measure.event))
        column.count_step = measure.period;
    else if (measure.period > 1 && g_str_equal(measure.event_unit, "bytes") &&
             column.count + 1 < tables->file->n_sample_types &&
             g_str_equal(unit_at(tables, column.count + 1).name, "bytes"))
        column.heap_period = measure.period;
    return column;
}

bool pprof_columns_init(struct pprof_columns *columns, struct pprof_tables *tables,
                        const char *wanted, GError **error)
{
    const Pprof__Profile *file = columns->file = tables->file;
    columns->profile = tables->profile;
    /* A leading column of sample counts is no measure of its own. */
    size_t first = file->n_sample_types > 1 && g_str_equal(name_at(tables, 0), "samples") &&
                   !(file->extras && file->extras->n_events);
    size_t count = file->n_sample_types - first, shown = count - 1;
    if (count > PROFILE_MAX_MEASURES)
        return intake_refuse(error, "it is over the limit of %d measures", PROFILE_MAX_MEASURES);
    struct profile_measure measures[PROFILE_MAX_MEASURES];
    wanted = wanted ? wanted : pprof_text(tables, file->default_sample_type);
    for (size_t i = count; i-- > 0;) {
        measures[i] = measure_at(tables, first + i);
        columns->of[i] = column_of(tables, first + i, measures[i]);
        if (file->extras && !first)
            columns->of[i] = (struct pprof_column){i, i, columns->of[i].scale, .count_step = 1};
        if (g_str_equal(measures[i].name, wanted))
            shown = i;
    }
    profile_declare(tables->profile, measures, count);
    profile_show(tables->profile, shown);
    return true;
}

static uint64_t samples_behind(const struct pprof_column *column, const Pprof__Sample *record,
                               uint64_t sign, uint64_t weight)
{
    if (column->count == SIZE_MAX)
        return MAX(column->period ? weight / column->period : 0, weight > 0);
    uint64_t count = sign * record->values[column->count];
    if (count > INT64_MAX) /* in a difference, fewer objects can take more space */
        return weight > 0;
    if (!count || !column->heap_period)
        return MAX(count / column->count_step, count > 0);
    /* Heap profilers divide what they saw by the chance that an object of that size is sampled. */
    double size = (double)(sign * record->values[column->count + 1]) / count;
    return CLAMP(round(count * -expm1(-size / column->heap_period)), 1, 0x1p62);
}

bool pprof_columns_read(struct pprof_columns *columns, const Pprof__Sample *record, bool baseline,
                        struct profile_value *values, GError **error)
{
    struct profile *profile = columns->profile;
    uint64_t sign = baseline ? -1 : 1;
    for (size_t i = 0; i < profile_measure_count(profile); i++) {
        const struct pprof_column *column = &columns->of[i];
        uint64_t weight = sign * record->values[column->weight];
        if (weight <= INT64_MAX) {
            if (!g_uint64_checked_mul(&values[i].weight, weight, column->scale))
                values[i].weight = UINT64_MAX;
            values[i].count = columns->file->extras && column->weight < record->n_sample_counts
                                  ? record->sample_counts[column->weight]
                                  : samples_behind(column, record, sign, values[i].weight);
            continue;
        }
        if (i == profile->shown || profile->timed)
            return intake_refuse(error, "a value has the wrong sign for its side of a comparison");
        profile_note(profile, "%s has negative values, so only the shown measure is kept",
                     profile_measure(profile, i).name);
        columns->of[0] = columns->of[profile->shown];
        profile_keep_shown(profile);
        return pprof_columns_read(columns, record, baseline, values, error);
    }
    return true;
}
