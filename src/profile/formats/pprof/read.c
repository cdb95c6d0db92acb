/* Reads any tool's pprof: the header, and then one record of samples at a time. */
#include <inttypes.h>

#include "profile/formats/codecs.h"
#include "profile/formats/pprof/arena.h"
#include "profile/formats/pprof/values.h"
#include "profile/intake.h"
#include "profile/paths.h"
#include "profile/text.h"

enum { MAX_LABELS = 100, MAX_NOTES = 1000 };

struct pprof_reader {
    const Pprof__Profile *file;
    struct profile *profile;
    struct pprof_tables tables;
    struct intake intake;
    struct pprof_columns columns;
    uint32_t default_process;
    struct interner *label_lists; /* as they are packed */
    GString *label_key;
    GArray *sample_of_labels; /* what each of those lists says, in an otherwise empty sample */
};

static bool check_fault(const struct pprof_reader *reader, GError **error)
{
    return !reader->tables.fault ||
           intake_refuse(error, "its pprof data is cut short or corrupt: %s", reader->tables.fault);
}

/* Our labels are text, and have one value. So a number is spelled out, and a key that repeats
 * becomes "key.2", "key.3"... */
static uint32_t with_other_label(struct pprof_reader *reader, uint32_t labels,
                                 const Pprof__Label *const *list, size_t index)
{
    const Pprof__Label *label = list[index];
    size_t repeats = 0;
    for (size_t i = 0; i < index; i++)
        repeats += list[i]->key == label->key;
    const char *key = pprof_text(&reader->tables, label->key);
    g_autofree char *numbered = repeats ? g_strdup_printf("%s.%zu", key, repeats + 1) : NULL;
    g_autofree char *number =
        label->text ? NULL
                    : g_strdup_printf("%" PRId64 "%s%.32s", label->number, label->unit ? " " : "",
                                      pprof_text(&reader->tables, label->unit));
    return profile_with_label(reader->profile, labels, numbered ? numbered : key,
                              number ? number : pprof_text(&reader->tables, label->text));
}

static struct profile_sample read_new_labels(struct pprof_reader *reader,
                                             const Pprof__Sample *record, struct arena *arena)
{
    const Pprof__Label *list[MAX_LABELS];
    struct profile_sample sample = {0};
    struct profile_origin origin = {.process = reader->default_process};
    for (size_t i = 0; i < record->n_labels; i++) {
        const Pprof__Label *label = list[i] =
            pprof__label__unpack(&arena->allocator, record->labels[i].len, record->labels[i].data);
        if (!label) {
            reader->tables.fault = "a label cannot be decoded";
            break;
        }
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
        else if (text || label->number)
            origin.labels = with_other_label(reader, origin.labels, list, i);
    }
    sample.origin = profile_intern_origin(reader->profile, origin);
    return sample;
}

static struct profile_sample read_labels(struct pprof_reader *reader, const Pprof__Sample *record,
                                         struct arena *arena)
{
    GString *key = g_string_truncate(reader->label_key, 0);
    for (size_t i = 0; i < record->n_labels; i++) {
        uint32_t size = record->labels[i].len;
        g_string_append_len(key, (const char *)&size, sizeof size);
        g_string_append_len(key, (const char *)record->labels[i].data, size);
    }
    uint32_t id = interner_add(reader->label_lists, key->str, key->len);
    if (id == reader->sample_of_labels->len) {
        struct profile_sample sample = read_new_labels(reader, record, arena);
        g_array_append_val(reader->sample_of_labels, sample);
    }
    return g_array_index(reader->sample_of_labels, struct profile_sample, id);
}

static bool read_stack(struct pprof_reader *reader, const Pprof__Sample *record,
                       struct profile_sample *sample, GError **error)
{
    /* We mark a stack that was cut short at its root, for other tools, whose output may keep that
     * frame. */
    struct profile *profile = reader->profile;
    struct profile_stack stack = pprof_stack(&reader->tables, record);
    if (sample->cut_reason && stack.depth) {
        uint32_t root = profile_frame(profile, stack.frames[stack.depth - 1])->function;
        stack.depth -= g_str_equal(profile_string(profile, root), TRUNCATED_NAME);
    }
    sample->stack = profile_intern_stack(profile, stack.frames, stack.depth);
    if (!intake_stack(&reader->intake, stack.depth, error))
        return false;
    /* A shared frame takes some time, but next to no memory. */
    if (reader->file->extras)
        reader->intake.frames -= MIN(record->shared_frames, stack.depth) / 16 * 15;
    return true;
}

static bool add_sample(struct pprof_reader *reader, struct profile_sample sample,
                       const struct profile_value *values, GError **error)
{
    uint64_t count = reader->intake.count, weight = reader->intake.weight;
    if (!intake_values(&reader->intake, values, profile_measure_count(reader->profile), error))
        return false;
    if (reader->intake.count > count || reader->intake.weight > weight)
        profile_add_values(reader->profile, sample, values);
    return true;
}

/* Adds the samples that a record of ours sums. */
static bool read_timeline(struct pprof_reader *reader, const Pprof__Sample *record,
                          struct profile_sample sample, struct profile_value *values,
                          GError **error)
{
    size_t size = record->n_gaps, width = profile_measure_count(reader->profile);
    if (!size || (record->n_counts && record->n_counts != size * width) ||
        (record->n_weights && record->n_weights != size * width)) {
        reader->tables.fault = "a sample's times do not match its values";
        return true;
    }
    for (size_t measure = 0; measure < width; measure++) {
        values[measure].count /= size;
        values[measure].weight /= size;
    }
    for (size_t i = 0; i < size; i++) {
        sample.time_ns += record->gaps[i] * MAX(reader->file->extras->tick_us, 1) * 1000;
        for (size_t measure = 0; measure < width; measure++) {
            if (record->n_counts)
                values[measure].count = record->counts[i * width + measure];
            if (record->n_weights)
                values[measure].weight = record->weights[i * width + measure];
        }
        if (!add_sample(reader, sample, values, error))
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

    struct profile_sample sample = read_labels(reader, record, arena);
    int64_t shown = record->values[reader->columns.of[reader->profile->shown].weight];
    if (!reader->file->extras && shown && sample.baseline != (shown < 0)) {
        sample.baseline = shown < 0;
        profile_note(reader->profile,
                     "the file is a difference: its decreases are shown as before, and its "
                     "increases as after, so percentages and the noise test do not hold");
    }
    if (sample.baseline && !reader->profile->comparison)
        reader->profile->comparison = PROFILE_COMPARE_ABSOLUTE;
    struct profile_value values[PROFILE_MAX_MEASURES];
    size_t rows = MAX(record->n_gaps, 1) * profile_measure_count(reader->profile);
    return intake_samples(&reader->intake, rows, error) &&
           read_stack(reader, record, &sample, error) &&
           pprof_columns_read(&reader->columns, record, sample.baseline, values, error) &&
           (reader->profile->timed ? read_timeline(reader, record, sample, values, error)
                                   : add_sample(reader, sample, values, error)) &&
           check_fault(reader, error);
}

static void read_header(struct pprof_reader *reader)
{
    const Pprof__Profile *file = reader->file;
    struct profile *profile = reader->profile;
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
    for (size_t i = 0; i + 3 <= extras->n_levels; i += 3) {
        const uint64_t *triple = extras->levels + i;
        struct profile_level level = {triple[0], triple[2],
                                      pprof_string(&reader->tables, triple[1])};
        g_array_append_val(profile->levels, level);
    }
    return true;
}

static bool read_file(struct pprof_reader *reader, const char *measure, GError **error)
{
    const Pprof__Profile *file = reader->file;
    read_header(reader);
    if ((file->extras && !read_extras(reader, file->extras, error)) ||
        !pprof_columns_init(&reader->columns, &reader->tables, measure, error))
        return false;

    struct arena arena;
    arena_init(&arena);
    bool ok = check_fault(reader, error);
    for (size_t i = 0; ok && i < file->n_samples; i++)
        ok = read_record(reader, file->samples[i], &arena, error);
    arena_destroy(&arena);
    if (ok && !measure &&
        g_str_equal(pprof_text(&reader->tables, file->default_sample_type), "samples"))
        return profile_show_named(reader->profile, "samples", error);
    return ok;
}

static struct profile *read_unpacked(const Pprof__Profile *file, const char *measure,
                                     GError **error)
{
    g_autoptr(Profile) profile = profile_new();
    g_autoptr(GString) label_key = g_string_new(NULL);
    g_autoptr(Interner) label_lists = interner_new();
    g_autoptr(GArray) sample_of_labels = g_array_new(false, false, sizeof(struct profile_sample));
    struct pprof_reader reader = {.file = file,
                                  .profile = profile,
                                  .label_lists = label_lists,
                                  .label_key = label_key,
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
