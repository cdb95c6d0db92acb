/* Reads pprof, whoever wrote it.
 *
 * An index or id that leads nowhere gives an empty value and sets `fault`, which is checked after
 * each record, so the code between can read straight on.
 */
#include <inttypes.h>

#include "profile/arena.h"
#include "profile/codecs.h"
#include "profile/intake.h"
#include "profile/pprof.h"
#include "profile/text.h"
#include "symbols/demangle.h"

enum { MAX_LABELS = 100 };

/* A location's frames, within the reader's `runs`. */
struct run {
    uint32_t first, size;
};

/* Finds a message by its id. Ids are nearly always their place in the list, plus one. */
struct index {
    void *const *messages;
    size_t count, id_offset;
    GHashTable *places; /* by id, plus one; NULL if the ids are in order */
};

struct pprof_reader {
    const Pprof__Profile *file;
    struct profile *profile;
    struct intake intake;
    const char *fault;
    uint32_t *strings;
    bool *demangled; /* by string */
    struct index mappings, functions, locations;
    struct run *run_of_location;
    GArray *runs, *frames;
    size_t weight_column, count_column; /* the second is SIZE_MAX if there is none */
    uint64_t scale;                     /* from the file's unit to ours */
    uint32_t default_process;
    struct interner *label_lists;
    GArray *sample_of_labels; /* what each of those lists says, in an otherwise empty sample */
};

static const uint64_t *id_at(const struct index *index, size_t place)
{
    return G_STRUCT_MEMBER_P(index->messages[place], index->id_offset);
}

static struct index index_new(void *messages, size_t count, size_t id_offset)
{
    struct index index = {messages, count, id_offset, NULL};
    size_t in_order = 0;
    while (in_order < count && *id_at(&index, in_order) == in_order + 1)
        in_order++;
    if (in_order < count) {
        index.places = g_hash_table_new(g_int64_hash, g_int64_equal);
        for (size_t i = 0; i < count; i++)
            g_hash_table_insert(index.places, (void *)id_at(&index, i), GSIZE_TO_POINTER(i + 1));
    }
    return index;
}

static bool find(struct pprof_reader *reader, const struct index *index, uint64_t id, size_t *place)
{
    *place = (index->places ? GPOINTER_TO_SIZE(g_hash_table_lookup(index->places, &id)) : id) - 1;
    if (*place >= index->count)
        reader->fault = "it refers to a location, function or mapping that is not there";
    return *place < index->count;
}

static uint32_t string_at(struct pprof_reader *reader, uint64_t index)
{
    if (index < reader->file->n_strings)
        return reader->strings[index];
    reader->fault = "it refers to a string that is not there";
    return 0;
}

static const char *text_at(struct pprof_reader *reader, uint64_t index)
{
    return profile_string(reader->profile, string_at(reader, index));
}

static bool check_fault(const struct pprof_reader *reader, GError **error)
{
    return !reader->fault ||
           intake_refuse(error, "its pprof data is cut short or corrupt: %s", reader->fault);
}

/* Fills in the frame's module and kind. Returns the location's offset in its file. */
static uint64_t place_frame(struct pprof_reader *reader, const Pprof__Location *location,
                            struct profile_frame *frame)
{
    if (reader->file->extras && location->kind < FRAME_KIND_COUNT)
        frame->kind = location->kind;
    size_t place;
    if (!location->mapping_id || !find(reader, &reader->mappings, location->mapping_id, &place))
        return location->address;

    const Pprof__Mapping *mapping = reader->file->mappings[place];
    const char *path = text_at(reader, mapping->path);
    frame->module =
        profile_intern_module(reader->profile, path, text_at(reader, mapping->build_id));
    if (!reader->file->extras && mapping->path != reader->file->mappings[0]->path)
        frame->kind = g_str_has_prefix(path, "[kernel") ? FRAME_KERNEL : FRAME_LIBRARY;
    return location->address - mapping->start + mapping->file_offset;
}

/* Some tools leave demangling to whoever reads their files. */
static uint32_t name_of(struct pprof_reader *reader, const Pprof__Function *function)
{
    uint64_t name = function->name ? function->name : function->linkage_name;
    if (!reader->file->extras && name < reader->file->n_strings && !reader->demangled[name]) {
        g_autofree char *demangled = usp_demangle(text_at(reader, name));
        if (demangled)
            reader->strings[name] = profile_intern(reader->profile, demangled);
        reader->demangled[name] = true;
    }
    return string_at(reader, name);
}

static struct run read_location(struct pprof_reader *reader, const Pprof__Location *location)
{
    struct profile *profile = reader->profile;
    struct run run = {reader->runs->len, MAX(location->n_lines, 1)};
    struct profile_frame frame = {0};
    uint64_t offset = place_frame(reader, location, &frame);
    for (size_t i = 0, place; i < run.size; i++) {
        if (location->n_lines && location->lines[i]->function_id &&
            find(reader, &reader->functions, location->lines[i]->function_id, &place)) {
            const Pprof__Function *function = reader->file->functions[place];
            frame.function = name_of(reader, function);
            frame.file = string_at(reader, function->file);
            frame.line = location->lines[i]->number;
        } else {
            const char *path = profile_string(profile, profile_module(profile, frame.module)->path);
            g_autofree char *name = g_strdup_printf(
                "%.255s+0x%" PRIx64, *path ? text_basename(path) : "[unknown]", offset);
            frame.function = profile_intern(profile, name);
            frame.file = frame.line = 0;
        }
        frame.inlined = i + 1 < run.size;
        uint32_t id = profile_intern_frame(profile, frame);
        g_array_append_val(reader->runs, id);
    }
    return run;
}

static struct profile_sample read_new_labels(struct pprof_reader *reader,
                                             const Pprof__Sample *record)
{
    struct profile_sample sample = {0};
    struct profile_origin origin = {.process = reader->default_process};
    for (size_t i = 0; i < record->n_labels; i++) {
        const Pprof__Label *label = record->labels[i];
        const char *name = text_at(reader, label->key);
        enum pprof_key key = pprof_key_named(name);
        uint32_t text = string_at(reader, label->text);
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
        else if (key == PPROF_OFF_CPU)
            sample.off_cpu = true;
        else if (key == PPROF_BASELINE)
            sample.baseline = true;
        else if (text)
            origin.labels = profile_with_label(reader->profile, origin.labels, name,
                                               text_at(reader, label->text));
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
    /* The root of a stack that we cut short is the mark that we left for other tools. */
    size_t size = record->n_location_ids, depth = 0, place;
    if (size && sample->cut_reason && reader->file->extras)
        size--;
    for (size_t i = 0;
         i < size && find(reader, &reader->locations, record->location_ids[i], &place); i++) {
        struct run run = reader->run_of_location[place];
        if (depth + run.size > MAX_DEPTH)
            return intake_stack(&reader->intake, depth + run.size, error);
        if (depth + run.size > reader->frames->len)
            g_array_set_size(reader->frames, depth + run.size);
        for (uint32_t j = 0; j < run.size; j++)
            g_array_index(reader->frames, uint32_t, depth++) =
                g_array_index(reader->runs, uint32_t, run.first + j);
    }
    sample->stack = profile_intern_stack(reader->profile, (void *)reader->frames->data, depth);
    return intake_stack(&reader->intake, depth, error);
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
        reader->fault = "a sample's times do not match its values";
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

/* 0 if the unit is not one of time. */
static uint64_t nanoseconds_in(const char *unit)
{
    static const char *const units[] = {"nanoseconds", "microseconds", "milliseconds", "seconds"};
    uint64_t scale = 1;
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++, scale *= 1000)
        if (g_str_equal(unit, units[i]))
            return scale;
    return 0;
}

static bool choose_columns(struct pprof_reader *reader, const char *measure, GError **error)
{
    const Pprof__Profile *file = reader->file;
    const char *wanted = measure ? measure : text_at(reader, file->default_sample_type);
    g_autoptr(GString) offered = g_string_new(NULL);
    bool counts_samples = g_str_equal(text_at(reader, file->sample_types[0]->type), "samples");
    for (size_t i = 0; i < file->n_sample_types; i++) {
        const char *type = text_at(reader, file->sample_types[i]->type);
        reader->weight_column = i;
        /* A count comes before the quantity that it counts, which may be a count too. */
        if ((i == 0 || !counts_samples) &&
            g_str_equal(text_at(reader, file->sample_types[i]->unit), "count"))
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
    profile->measure = string_at(reader, type->type);
    reader->scale = nanoseconds_in(text_at(reader, type->unit));
    if (!reader->scale) {
        reader->scale = 1;
        profile->unit = string_at(reader, type->unit);
    }
    if (file->period_type &&
        string_at(reader, file->period_type->unit) == string_at(reader, type->unit))
        profile->period = file->period * reader->scale;
    profile->start_ns = file->start_ns;
    profile->duration_ns = file->duration_ns;
    profile->ends_unknown = true;
    for (size_t i = 0; i < MIN(file->n_comments, 1000); i++)
        profile_note(profile, "%s", text_at(reader, file->comments[i]));
    if (file->n_mappings && !file->extras)
        reader->default_process =
            profile_intern(profile, text_basename(text_at(reader, file->mappings[0]->path)));
}

static bool read_extras(struct pprof_reader *reader, const Pprof__Extras *extras, GError **error)
{
    if (extras->version > PPROF_VERSION)
        return intake_refuse(error, "it is in version %" PRIu64 " of the format; upgrade unspool",
                             extras->version);
    struct profile *profile = reader->profile;
    profile->title = string_at(reader, extras->title);
    profile->lost = extras->lost;
    profile->timed = extras->timed;
    profile->ends_unknown = extras->ends_unknown;
    profile->comparison = MIN(extras->comparison, PROFILE_COMPARE_ABSOLUTE);
    for (size_t i = 0; i + 3 <= extras->n_source_lines; i += 3) {
        const uint64_t *triple = extras->source_lines + i;
        struct profile_source_line line = {string_at(reader, triple[0]), triple[1],
                                           string_at(reader, triple[2])};
        g_array_append_val(profile->source_lines, line);
    }
    return true;
}

static bool read_file(struct pprof_reader *reader, const char *measure, GError **error)
{
    const Pprof__Profile *file = reader->file;
    for (size_t i = 0; i < file->n_strings; i++)
        reader->strings[i] = profile_intern_bytes(
            reader->profile, (const char *)file->strings[i].data, file->strings[i].len);
    if (!choose_columns(reader, measure, error))
        return false;
    read_header(reader);
    if (file->extras && !read_extras(reader, file->extras, error))
        return false;
    for (size_t i = 0; i < file->n_locations; i++)
        reader->run_of_location[i] = read_location(reader, file->locations[i]);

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
    g_autofree uint32_t *strings = g_new(uint32_t, file->n_strings);
    g_autofree bool *demangled = g_new0(bool, file->n_strings);
    g_autofree struct run *run_of_location = g_new0(struct run, file->n_locations);
    g_autoptr(GArray) runs = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(Interner) label_lists = interner_new();
    g_autoptr(GArray) sample_of_labels = g_array_new(false, false, sizeof(struct profile_sample));
    struct pprof_reader reader = {
        .file = file,
        .profile = profile,
        .strings = strings,
        .demangled = demangled,
        .mappings = index_new(file->mappings, file->n_mappings, offsetof(Pprof__Mapping, id)),
        .functions = index_new(file->functions, file->n_functions, offsetof(Pprof__Function, id)),
        .locations = index_new(file->locations, file->n_locations, offsetof(Pprof__Location, id)),
        .run_of_location = run_of_location,
        .runs = runs,
        .frames = frames,
        .count_column = SIZE_MAX,
        .label_lists = label_lists,
        .sample_of_labels = sample_of_labels,
    };
    bool ok = read_file(&reader, measure, error);
    g_clear_pointer(&reader.mappings.places, g_hash_table_unref);
    g_clear_pointer(&reader.functions.places, g_hash_table_unref);
    g_clear_pointer(&reader.locations.places, g_hash_table_unref);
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
