/* Reads pprof, whoever wrote it: the header, and then one record of samples at a time. */
#include <inttypes.h>

#include "profile/arena.h"
#include "profile/codecs.h"
#include "profile/intake.h"
#include "profile/paths.h"
#include "profile/pprof_tables.h"
#include "profile/text.h"

enum { MAX_LABELS = 100, MAX_NOTES = 1000 };

struct pprof_reader {
    const Pprof__Profile *file;
    struct profile *profile;
    struct pprof_tables tables;
    struct intake intake;
    size_t weight_column, count_column; /* the second is SIZE_MAX if there is none */
    uint64_t scale;                     /* from the file's unit to ours */
    uint32_t default_process;
    struct interner *label_lists;
    GArray *sample_of_labels; /* what each of those lists says, in an otherwise empty sample */
};

static bool check_fault(const struct pprof_reader *reader, GError **error)
{
    return !reader->tables.fault ||
           intake_refuse(error, "its pprof data is cut short or corrupt: %s", reader->tables.fault);
}

static struct profile_sample read_new_labels(struct pprof_reader *reader,
                                             const Pprof__Sample *record)
{
    struct profile_sample sample = {0};
    struct profile_origin origin = {.process = reader->default_process};
    for (size_t i = 0; i < record->n_labels; i++) {
        const Pprof__Label *label = record->labels[i];
        const char *name = pprof_text(&reader->tables, label->key);
        enum pprof_key key = pprof_key_named(name);
        uint32_t text = pprof_string(&reader->tables, label->text);
        bool is_true = g_str_equal(profile_string(reader->profile, text), "true");
        if (key == PPROF_PROCESS && text)
            origin.process = text;
        else if (key == PPROF_THREAD && text)
            origin.thread = text;
        else if (key == PPROF_PID && !text)
            origin.pid = label->number;
        else if (key == PPROF_TID && !text)
            origin.tid = label->number;
        else if (key == PPROF_TRUNCATED)
            sample.cut_reason = text;
        else if (key == PPROF_OFF_CPU && is_true)
            sample.off_cpu = true;
        else if (key == PPROF_BASELINE && is_true)
            sample.baseline = true;
        else if (text)
            origin.labels = profile_with_label(reader->profile, origin.labels, name,
                                               pprof_text(&reader->tables, label->text));
    }
    sample.origin = profile_intern_origin(reader->profile, origin);
    return sample;
}

static struct profile_sample read_labels(struct pprof_reader *reader, const Pprof__Sample *record)
{
    uint64_t list[MAX_LABELS][3];
    for (size_t i = 0; i < record->n_labels; i++) {
        list[i][0] = record->labels[i]->key;
        list[i][1] = record->labels[i]->text;
        list[i][2] = record->labels[i]->number;
    }
    uint32_t id = interner_add(reader->label_lists, record->n_labels ? list : NULL,
                               record->n_labels * sizeof list[0]);
    if (id == reader->sample_of_labels->len) {
        struct profile_sample sample = read_new_labels(reader, record);
        g_array_append_val(reader->sample_of_labels, sample);
    }
    return g_array_index(reader->sample_of_labels, struct profile_sample, id);
}

static bool read_stack(struct pprof_reader *reader, const Pprof__Sample *record,
                       struct profile_sample *sample, GError **error)
{
    /* We mark a stack that was cut short at its root, for other tools, which may hand it back. */
    struct profile *profile = reader->profile;
    struct profile_stack stack = pprof_stack(&reader->tables, record);
    if (sample->cut_reason && stack.depth) {
        uint32_t root = profile_frame(profile, stack.frames[stack.depth - 1])->function;
        stack.depth -= g_str_equal(profile_string(profile, root), TRUNCATED_NAME);
    }
    sample->stack = profile_intern_stack(profile, stack.frames, stack.depth);
    return intake_stack(&reader->intake, stack.depth, error);
}

static bool read_values(struct pprof_reader *reader, const Pprof__Sample *record,
                        struct profile_sample *sample, GError **error)
{
    uint64_t sign = sample->baseline ? -1 : 1, period = reader->profile->period;
    uint64_t weight = sign * record->values[reader->weight_column];
    if (weight > INT64_MAX)
        return intake_refuse(error, "it has negative values, as a difference does; give the two "
                                    "profiles to `unspool diff`");
    if (!g_uint64_checked_mul(&sample->weight, weight, reader->scale))
        sample->weight = UINT64_MAX;
    if (reader->count_column != SIZE_MAX)
        sample->count = sign * record->values[reader->count_column];
    else
        sample->count = MAX(period ? sample->weight / period : 0, sample->weight > 0);
    return true;
}

static bool add_sample(struct pprof_reader *reader, struct profile_sample sample, GError **error)
{
    if (!intake_values(&reader->intake, sample.count, sample.weight, error))
        return false;
    if (sample.count || sample.weight)
        profile_add(reader->profile, sample);
    return true;
}

/* Adds the samples that a record of ours sums. */
static bool read_timeline(struct pprof_reader *reader, const Pprof__Sample *record,
                          struct profile_sample sample, GError **error)
{
    size_t size = record->n_gaps;
    if (!size || (record->n_counts && record->n_counts != size) ||
        (record->n_weights && record->n_weights != size)) {
        reader->tables.fault = "a sample's times do not match its values";
        return true;
    }
    bool weighs_counts = reader->weight_column == reader->count_column;
    sample.count /= size;
    sample.weight /= size;
    for (size_t i = 0; i < size; i++) {
        sample.time_ns += record->gaps[i] * MAX(reader->file->extras->tick_us, 1) * 1000;
        if (record->n_counts)
            sample.count = record->counts[i];
        if (weighs_counts)
            sample.weight = sample.count;
        else if (record->n_weights)
            sample.weight = record->weights[i];
        if (!add_sample(reader, sample, error))
            return false;
    }
    return true;
}

static bool refuse_unpacking(const struct arena *arena, GError **error)
{
    return intake_refuse(error,
                         arena->is_exhausted
                             ? "its pprof data needs too much memory"
                             : "it is not a profile, or its pprof data is cut short or corrupt");
}

static bool read_record(struct pprof_reader *reader, ProtobufCBinaryData packed,
                        struct arena *arena, GError **error)
{
    arena_reset(arena);
    const Pprof__Sample *record = pprof__sample__unpack(&arena->allocator, packed.len, packed.data);
    if (!record || record->n_values != reader->file->n_sample_types)
        return refuse_unpacking(arena, error);
    if (record->n_labels > MAX_LABELS)
        return intake_refuse(error, "a sample is over the limit of %d labels", MAX_LABELS);

    struct profile_sample sample = read_labels(reader, record);
    if (sample.baseline && !reader->profile->comparison)
        reader->profile->comparison = PROFILE_COMPARE_ABSOLUTE;
    return intake_samples(&reader->intake, MAX(record->n_gaps, 1), error) &&
           read_stack(reader, record, &sample, error) &&
           read_values(reader, record, &sample, error) &&
           (reader->profile->timed ? read_timeline(reader, record, sample, error)
                                   : add_sample(reader, sample, error)) &&
           check_fault(reader, error);
}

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

static bool choose_columns(struct pprof_reader *reader, const char *measure, GError **error)
{
    const Pprof__Profile *file = reader->file;
    const char *wanted = measure ? measure : pprof_text(&reader->tables, file->default_sample_type);
    g_autoptr(GString) offered = g_string_new(NULL);
    bool counts_samples =
        g_str_equal(pprof_text(&reader->tables, file->sample_types[0]->type), "samples");
    for (size_t i = 0; i < file->n_sample_types; i++) {
        const char *type = pprof_text(&reader->tables, file->sample_types[i]->type);
        reader->weight_column = i;
        /* A count comes before the quantity that it counts, which may be a count too. */
        if ((i == 0 || !counts_samples) &&
            g_str_equal(pprof_text(&reader->tables, file->sample_types[i]->unit), "count"))
            reader->count_column = i;
        if (g_str_equal(type, wanted))
            return true;
        if (measure && offered->len < 1000)
            text_append_printable(g_string_append(offered, i ? ", " : ""), type);
    }
    return !measure ||
           intake_refuse(error, "it does not measure '%s', but %s", measure, offered->str);
}

static void read_header(struct pprof_reader *reader)
{
    const Pprof__Profile *file = reader->file;
    struct profile *profile = reader->profile;
    const Pprof__ValueType *type = file->sample_types[reader->weight_column];
    profile->measure = pprof_string(&reader->tables, type->type);
    struct unit unit = unit_named(pprof_text(&reader->tables, type->unit));
    reader->scale = unit.scale;
    profile->unit = profile_intern(profile, unit.base);
    struct unit of_period =
        unit_named(pprof_text(&reader->tables, file->period_type ? file->period_type->unit : 0));
    if (g_str_equal(of_period.base, unit.base))
        profile->period = file->period * of_period.scale;
    profile->start_ns = file->start_ns;
    profile->duration_ns = file->duration_ns;
    profile->ends_unknown = true;
    for (size_t i = 0; i < MIN(file->n_comments, MAX_NOTES); i++)
        profile_note(profile, "%s", pprof_text(&reader->tables, file->comments[i]));
    if (file->n_mappings && !file->extras)
        reader->default_process = profile_intern(
            profile, text_basename(pprof_text(&reader->tables, file->mappings[0]->path)));
}

static bool read_extras(struct pprof_reader *reader, const Pprof__Extras *extras, GError **error)
{
    if (extras->version > PPROF_VERSION)
        return intake_refuse(error, "it is in version %" PRIu64 " of the format; upgrade unspool",
                             extras->version);
    struct profile *profile = reader->profile;
    profile->title = pprof_string(&reader->tables, extras->title);
    profile->lost = extras->lost;
    profile->timed = extras->timed;
    profile->ends_unknown = extras->ends_unknown;
    profile->comparison = MIN(extras->comparison, PROFILE_COMPARE_ABSOLUTE);
    for (size_t i = 0; i + 3 <= extras->n_source_lines; i += 3) {
        const uint64_t *triple = extras->source_lines + i;
        struct profile_source_line line = {pprof_string(&reader->tables, triple[0]), triple[1],
                                           pprof_string(&reader->tables, triple[2])};
        g_array_append_val(profile->source_lines, line);
    }
    return true;
}

static bool read_file(struct pprof_reader *reader, const char *measure, GError **error)
{
    const Pprof__Profile *file = reader->file;
    if (!choose_columns(reader, measure, error))
        return false;
    read_header(reader);
    if (file->extras && !read_extras(reader, file->extras, error))
        return false;

    struct arena arena;
    arena_init(&arena);
    bool ok = check_fault(reader, error);
    for (size_t i = 0; ok && i < file->n_samples; i++)
        ok = read_record(reader, file->samples[i], &arena, error);
    arena_destroy(&arena);
    return ok;
}

static struct profile *read_unpacked(const Pprof__Profile *file, const char *measure,
                                     GError **error)
{
    g_autoptr(Profile) profile = profile_new();
    g_autoptr(Interner) label_lists = interner_new();
    g_autoptr(GArray) sample_of_labels = g_array_new(false, false, sizeof(struct profile_sample));
    struct pprof_reader reader = {.file = file,
                                  .profile = profile,
                                  .count_column = SIZE_MAX,
                                  .label_lists = label_lists,
                                  .sample_of_labels = sample_of_labels};
    pprof_tables_init(&reader.tables, file, profile);
    bool ok = read_file(&reader, measure, error);
    pprof_tables_clear(&reader.tables);
    return ok ? g_steal_pointer(&profile) : NULL;
}

struct profile *pprof_read(struct bytes file, const char *measure, GError **error)
{
    struct arena arena;
    arena_init(&arena);
    const Pprof__Profile *unpacked = pprof__profile__unpack(&arena.allocator, file.size, file.data);
    struct profile *profile = NULL;
    if (unpacked && unpacked->n_sample_types && unpacked->n_strings)
        profile = read_unpacked(unpacked, measure, error);
    else
        refuse_unpacking(&arena, error);
    arena_destroy(&arena);
    return profile;
}
