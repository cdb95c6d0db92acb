/* Writes pprof.
 *
 * 1. Protobuf messages merge when they are joined, so the file is a series of small Profiles.
 * 2. Samples that differ only in time share a record. Other tools then read a tenth as much, and
 *    see no timestamp labels.
 * 3. The strings come last, so a file that was cut anywhere does not read as a whole one.
 */
#include "profile/formats/codecs.h"
#include "profile/formats/pprof.h"
#include "profile/paths.h"
#include "profile/short_name.h"
#include "profile/stack_order.h"
#include "profile/text.h"

struct writer {
    const struct profile *profile;
    struct sink *sink;
    GString *out; /* its text */
    struct interner *strings, *functions;
    struct interner *locations;  /* each a run of inlined frames and the one that holds them */
    uint32_t *location_of_frame; /* for runs of one frame; 0 until it is written */
    size_t width;                /* the number of measures */
    bool has_count_column, is_for_page;
    bool has_shared_frames, was_cut; /* the second is about the previous record */
    GArray *flat_stack;
    uint64_t tick_us;
    struct interner *label_keys;
    GPtrArray *packed_labels; /* by key: a GString, which is part of a Sample */
    GArray *location_ids, *gaps, *counts, *weights; /* of one record */
};

/* The samples with equal fields, which become one record. */
struct group {
    const struct profile_sample **samples;
    size_t size;
};

/* Location ids. */
enum { TRUNCATED_ID = 1, FIRST_ID = 2 };

#define APPEND_ONE(writer, field, item)                  \
    do {                                                 \
        Pprof__Profile part = PPROF__PROFILE__INIT;      \
        part.n_##field = 1;                              \
        part.field = (__typeof__(*part.field)[]){item};  \
        pprof_append_message((writer)->out, &part.base); \
    } while (0)

static uint64_t text_id(struct writer *writer, const char *text)
{
    return interner_add(writer->strings, text, strlen(text));
}

static uint64_t string_id(struct writer *writer, uint32_t string)
{
    return text_id(writer, profile_string(writer->profile, string));
}

static uint64_t function_id(struct writer *writer, uint64_t name, uint64_t file)
{
    uint32_t known = interner_count(writer->functions);
    uint32_t index = interner_add(writer->functions, (uint64_t[]){name, file}, 2 * sizeof name);
    if (index == known) {
        Pprof__Function function = PPROF__FUNCTION__INIT;
        function.id = index + 1;
        function.name = name;
        function.file = file;
        if (writer->is_for_page) {
            g_autofree char *shorter = short_name(interner_value(writer->strings, name));
            uint64_t id = text_id(writer, shorter);
            function.short_name = id == name ? 0 : id;
        }
        APPEND_ONE(writer, functions, &function);
    }
    return index + 1;
}

static void write_location(struct writer *writer, uint64_t id, const uint32_t *run, size_t size)
{
    g_autofree Pprof__Line *lines = g_new(Pprof__Line, size);
    g_autofree Pprof__Line **pointers = g_new(Pprof__Line *, size);
    Pprof__Location location = PPROF__LOCATION__INIT;
    for (size_t i = 0; i < size; i++) {
        const struct profile_frame *frame = profile_frame(writer->profile, run[i]);
        uint64_t name = string_id(writer, frame->function);
        pprof__line__init(pointers[i] = &lines[i]);
        lines[i].function_id = function_id(writer, name, string_id(writer, frame->file));
        lines[i].number = frame->line;
        location.mapping_id = frame->module;
        location.kind = frame->kind;
    }
    location.id = id;
    location.n_lines = size;
    location.lines = pointers;
    APPEND_ONE(writer, locations, &location);
}

/* A frame at the root of a stack that was cut short, so that other tools show it as such. */
static void write_truncated_location(struct writer *writer)
{
    Pprof__Line line = PPROF__LINE__INIT;
    line.function_id = function_id(writer, text_id(writer, TRUNCATED_NAME), 0);
    Pprof__Location location = PPROF__LOCATION__INIT;
    location.id = TRUNCATED_ID;
    location.n_lines = 1;
    location.lines = (Pprof__Line *[]){&line};
    APPEND_ONE(writer, locations, &location);
}

static uint64_t location_id(struct writer *writer, const uint32_t *run, size_t size)
{
    uint32_t known = interner_count(writer->locations);
    uint32_t index = interner_add(writer->locations, run, size * sizeof *run);
    if (index == known)
        write_location(writer, FIRST_ID + index, run, size);
    if (size == 1 && !profile_frame(writer->profile, *run)->inlined)
        writer->location_of_frame[*run] = FIRST_ID + index;
    return FIRST_ID + index;
}

/* How many outer frames to leave out, since the previous record has them. A location is not split.
 */
static size_t frames_to_share(struct writer *writer, struct profile_stack stack, size_t shared,
                              bool is_cut)
{
    bool may_share = writer->is_for_page && is_cut == writer->was_cut && shared >= STACK_BLOCK;
    writer->was_cut = is_cut;
    while (may_share && shared && shared < stack.depth &&
           profile_frame(writer->profile, stack.frames[stack.depth - shared - 1])->inlined)
        shared--;
    return may_share ? shared : 0;
}

static void set_locations(struct writer *writer, Pprof__Sample *record,
                          const struct keyed_stack *keyed, bool is_cut)
{
    struct profile_stack stack = stack_flatten(keyed->stack, writer->flat_stack);
    size_t shared = frames_to_share(writer, stack, keyed->shared, is_cut);
    stack.depth -= shared;
    record->shared_frames = shared ? shared + is_cut : 0;
    writer->has_shared_frames |= shared > 0;
    g_array_set_size(writer->location_ids, stack.depth + 1);
    record->location_ids = (uint64_t *)writer->location_ids->data;
    for (size_t first = 0, last; first < stack.depth; first = last + 1) {
        last = first;
        uint64_t id = writer->location_of_frame[stack.frames[first]];
        if (!id) {
            while (last + 1 < stack.depth &&
                   profile_frame(writer->profile, stack.frames[last])->inlined)
                last++;
            id = location_id(writer, stack.frames + first, last - first + 1);
        }
        record->location_ids[record->n_location_ids++] = id;
    }
    if (is_cut && !shared)
        record->location_ids[record->n_location_ids++] = TRUNCATED_ID;
}

static void add_label(struct writer *writer, GString *packed, const char *key, uint64_t text,
                      int64_t number)
{
    if (!text && !number)
        return;
    Pprof__Label label = PPROF__LABEL__INIT;
    label.key = text_id(writer, key);
    label.text = text;
    label.number = number;
    Pprof__Sample part = PPROF__SAMPLE__INIT;
    part.n_labels = 1;
    part.labels = (Pprof__Label *[]){&label};
    pprof_append_message(packed, &part.base);
}

static GString *pack_labels(struct writer *writer, const struct profile_sample *sample)
{
    const struct profile *profile = writer->profile;
    const struct profile_origin *origin = profile_origin(profile, sample->origin);
    const char *const *keys = pprof_key_names;
    GString *out = g_string_new(NULL);
    add_label(writer, out, keys[PPROF_PROCESS], string_id(writer, origin->process), 0);
    add_label(writer, out, keys[PPROF_THREAD], string_id(writer, origin->thread), 0);
    add_label(writer, out, keys[PPROF_PID], 0, origin->pid);
    add_label(writer, out, keys[PPROF_TID], 0, origin->tid);
    add_label(writer, out, keys[PPROF_TRUNCATED], string_id(writer, sample->cut_reason), 0);
    if (sample->off_cpu)
        add_label(writer, out, keys[PPROF_OFF_CPU], text_id(writer, "true"), 0);
    if (sample->baseline)
        add_label(writer, out, keys[PPROF_BASELINE], text_id(writer, "true"), 0);

    struct profile_labels labels = profile_labels(profile, origin->labels);
    for (size_t i = 0; i < labels.count; i++) {
        const char *key = profile_string(profile, labels.items[i].key);
        g_autofree char *free_key =
            g_strconcat(pprof_key_named(key) == PPROF_OTHER_KEY ? "" : "label.", key, NULL);
        add_label(writer, out, free_key, string_id(writer, labels.items[i].value), 0);
    }
    return out;
}

/* Cached, since thousands of records have the same labels. */
static const GString *labels_of(struct writer *writer, const struct profile_sample *sample)
{
    uint32_t key[] = {sample->origin, sample->cut_reason, sample->off_cpu, sample->baseline};
    uint32_t id = interner_add(writer->label_keys, key, sizeof key);
    if (id == writer->packed_labels->len)
        g_ptr_array_add(writer->packed_labels, pack_labels(writer, sample));
    return writer->packed_labels->pdata[id];
}

static void set_timeline(struct writer *writer, Pprof__Sample *record, const struct group *group)
{
    size_t in_order = 1;
    while (in_order < group->size &&
           group->samples[in_order - 1]->time_ns <= group->samples[in_order]->time_ns)
        in_order++;
    if (in_order < group->size)
        qsort(group->samples, group->size, sizeof *group->samples, profile_order_by_time);
    record->n_gaps = group->size;
    record->gaps = (uint64_t *)g_array_set_size(writer->gaps, group->size)->data;
    size_t width = writer->width, size = group->size * width;
    record->counts = (uint64_t *)g_array_set_size(writer->counts, size)->data;
    record->weights = (uint64_t *)g_array_set_size(writer->weights, size)->data;
    uint64_t last_tick = 0;
    for (size_t i = 0; i < group->size; i++) {
        record->gaps[i] = group->samples[i]->time_ns / (1000 * writer->tick_us) - last_tick;
        last_tick += record->gaps[i];
        const struct profile_value *values = profile_values(writer->profile, group->samples[i]);
        for (size_t measure = 0; measure < width; measure++) {
            record->counts[i * width + measure] = values[measure].count;
            record->weights[i * width + measure] = values[measure].weight;
            if (values[measure].count != record->counts[measure])
                record->n_counts = size;
            if (values[measure].weight != record->weights[measure])
                record->n_weights = size;
        }
    }
}

/* The record's `values` and `sample_counts` have room for every measure. */
static void set_values(struct writer *writer, Pprof__Sample *record, const struct group *group)
{
    int64_t sign = group->samples[0]->baseline ? -1 : 1;
    for (size_t measure = 0; measure < writer->width; measure++) {
        struct profile_value sum = {0};
        for (size_t i = 0; i < group->size; i++) {
            struct profile_value value =
                profile_values(writer->profile, group->samples[i])[measure];
            sum.count += value.count;
            sum.weight += value.weight;
        }
        record->sample_counts[measure] = sum.count;
        if (writer->has_count_column)
            record->values[record->n_values++] = sign * (int64_t)sum.count;
        else if (sum.count != sum.weight)
            record->n_sample_counts = writer->width;
        record->values[record->n_values++] = sign * (int64_t)sum.weight;
    }
}

static void write_record(struct writer *writer, const struct group *group,
                         const struct keyed_stack *stack, GString *scratch)
{
    const struct profile_sample *first = group->samples[0];
    int64_t values[PROFILE_MAX_MEASURES];
    uint64_t sample_counts[PROFILE_MAX_MEASURES];
    Pprof__Sample record = PPROF__SAMPLE__INIT;
    record.values = values;
    record.sample_counts = sample_counts;
    set_values(writer, &record, group);
    set_locations(writer, &record, stack, first->cut_reason);
    if (writer->profile->timed)
        set_timeline(writer, &record, group);

    /* Computing the exact size would take as long as packing. */
    enum { LONGEST_NUMBER = 10, OTHER_NUMBERS = 16 };
    const GString *labels = labels_of(writer, first);
    g_string_set_size(scratch, LONGEST_NUMBER * (record.n_location_ids + OTHER_NUMBERS +
                                                 (1 + 2 * writer->width) * (1 + record.n_gaps)));
    g_string_truncate(scratch, pprof__sample__pack(&record, (uint8_t *)scratch->str));
    g_string_append_len(scratch, labels->str, labels->len);
    ProtobufCBinaryData packed = {scratch->len, (uint8_t *)scratch->str};
    APPEND_ONE(writer, samples, packed);
}

/* A counting sort, into `order`, which has room for every sample. */
static GArray *group_samples(const struct profile *profile, const struct profile_sample **order)
{
    GArray *groups = g_array_new(false, true, sizeof(struct group));
    g_autoptr(Interner) keys = interner_new();
    g_autofree uint32_t *group_of = g_new(uint32_t, profile->samples->len);
    for (guint i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        group_of[i] = profile_sample_key(profile, keys, sample, profile_values(profile, sample));
        if (group_of[i] == groups->len)
            g_array_set_size(groups, groups->len + 1);
        g_array_index(groups, struct group, group_of[i]).size++;
    }
    for (guint i = 0; i < groups->len; i++)
        g_array_index(groups, struct group, i).samples = order +=
            g_array_index(groups, struct group, i).size;
    for (guint i = profile->samples->len; i-- > 0;)
        *--g_array_index(groups, struct group, group_of[i]).samples = profile_sample(profile, i);
    return groups;
}

/* Sorted records are scattered in memory. Each line prefetches one more level of pointers. */
static void prefetch_records(const struct group *groups, const struct keyed_stack *next,
                             size_t left)
{
    if (left <= 3)
        return;
    __builtin_prefetch(&groups[next[3].key]);
    __builtin_prefetch(groups[next[2].key].samples);
    __builtin_prefetch(groups[next[1].key].samples[0]);
    for (size_t i = 0; i < next[1].stack.depth % STACK_BLOCK; i += 16)
        __builtin_prefetch(&next[1].stack.entry->leaves[i]);
}

static void write_records(struct writer *writer)
{
    GArray **numbers[] = {&writer->location_ids, &writer->gaps, &writer->counts, &writer->weights};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        *numbers[i] = g_array_new(false, false, sizeof(uint64_t));
    writer->label_keys = interner_new();
    writer->packed_labels = g_ptr_array_new_with_free_func(text_free);
    g_autoptr(GString) scratch = g_string_new(NULL);

    const struct profile *profile = writer->profile;
    g_autofree const struct profile_sample **order =
        g_new(const struct profile_sample *, profile->samples->len);
    g_autoptr(GArray) groups = group_samples(profile, order);
    /* Sorted, records that share most of their bytes are adjacent, which suits gzip. */
    g_autofree struct keyed_stack *stacks = g_new(struct keyed_stack, groups->len);
    for (guint i = 0; i < groups->len; i++) {
        uint32_t stack = g_array_index(groups, struct group, i).samples[0]->stack;
        stacks[i] = (struct keyed_stack){stack_set_get(&profile->stacks, stack), .key = i};
    }
    stack_order_sort(stacks, groups->len);
    for (guint i = 0; i < groups->len; i++) {
        prefetch_records((const struct group *)groups->data, stacks + i, groups->len - i);
        write_record(writer, &g_array_index(groups, struct group, stacks[i].key), &stacks[i],
                     scratch);
        sink_drain(writer->sink);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        g_array_unref(*numbers[i]);
    interner_free(writer->label_keys);
    g_ptr_array_unref(writer->packed_labels);
}

static void write_mapping(struct writer *writer, uint32_t id)
{
    const struct profile_module *module = profile_module(writer->profile, id);
    Pprof__Mapping mapping = PPROF__MAPPING__INIT;
    mapping.id = id;
    mapping.path = string_id(writer, module->path);
    mapping.build_id = string_id(writer, module->build_id);
    /* These keep pprof from naming the frames again. */
    mapping.has_functions = mapping.has_files = mapping.has_lines = mapping.has_inlines = true;
    APPEND_ONE(writer, mappings, &mapping);
}

/* Readers take the first mapping for the main binary. */
static void write_mappings(struct writer *writer)
{
    const struct profile *profile = writer->profile;
    uint32_t program = 0;
    for (uint32_t id = 0; !program && id < interner_count(profile->frames); id++)
        if (profile_frame(profile, id)->kind == FRAME_PROGRAM)
            program = profile_frame(profile, id)->module;
    if (program)
        write_mapping(writer, program);
    for (uint32_t id = 1; id < interner_count(profile->modules); id++)
        if (id != program)
            write_mapping(writer, id);
}

static void write_extras(struct writer *writer)
{
    const struct profile *profile = writer->profile;
    Pprof__Extras extras = PPROF__EXTRAS__INIT;
    extras.version = writer->width > 1 || writer->has_shared_frames ? 2 : 1;
    Pprof__Event events[PROFILE_MAX_MEASURES], *event_list[PROFILE_MAX_MEASURES];
    extras.events = event_list;
    for (size_t i = 0; writer->width > 1 && i < writer->width; i++) {
        struct profile_measure measure = profile_measure(profile, i);
        pprof__event__init(event_list[extras.n_events++] = &events[i]);
        events[i].name = text_id(writer, measure.event);
        events[i].unit = text_id(writer, measure.event_unit);
        events[i].period = measure.period;
    }
    extras.title = string_id(writer, profile->title);
    extras.tick_us = writer->tick_us;
    extras.lost = profile->lost;
    extras.timed = profile->timed;
    extras.ends_unknown = profile->ends_unknown;
    extras.comparison = profile->comparison;
    g_autofree uint64_t *triples = g_new(uint64_t, 3 * profile->source_lines->len);
    extras.source_lines = triples;
    for (guint i = 0; i < profile->source_lines->len; i++) {
        struct profile_source_line line =
            g_array_index(profile->source_lines, struct profile_source_line, i);
        triples[extras.n_source_lines++] = string_id(writer, line.file);
        triples[extras.n_source_lines++] = line.line;
        triples[extras.n_source_lines++] = string_id(writer, line.text);
    }
    Pprof__Profile part = PPROF__PROFILE__INIT;
    part.extras = &extras;
    pprof_append_message(writer->out, &part.base);
}

static Pprof__ValueType value_type(struct writer *writer, const char *name, const char *unit)
{
    Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;
    type.type = text_id(writer, name);
    type.unit = text_id(writer, unit);
    return type;
}

static void write_sample_type(struct writer *writer, const char *name, const char *unit)
{
    Pprof__ValueType type = value_type(writer, name, unit);
    APPEND_ONE(writer, sample_types, &type);
}

static void write_header(struct writer *writer)
{
    const struct profile *profile = writer->profile;
    struct profile_measure shown = profile_measure(profile, profile->shown);
    writer->has_count_column = writer->width == 1 && !g_str_equal(shown.name, "samples");
    if (writer->has_count_column)
        write_sample_type(writer, "samples", "count");
    for (size_t i = 0; i < writer->width; i++)
        write_sample_type(writer, profile_measure(profile, i).name,
                          profile_measure(profile, i).unit);

    Pprof__ValueType event = value_type(writer, shown.event, shown.event_unit);
    Pprof__Profile header = PPROF__PROFILE__INIT;
    header.default_sample_type = writer->width > 1 ? text_id(writer, shown.name) : 0;
    header.period_type = &event;
    header.period = shown.period;
    header.start_ns = profile->start_ns;
    header.duration_ns = profile->duration_ns;
    pprof_append_message(writer->out, &header.base);
    for (guint i = 0; i < profile->notes->len; i++)
        APPEND_ONE(writer, comments, string_id(writer, g_array_index(profile->notes, uint32_t, i)));
}

/* Times are a third of a large file. Those of periodic samples need only a tenth of the period. */
static uint64_t tick_us_for(const struct profile *profile)
{
    uint64_t tick_us = 1;
    if (profile_weighs_evenly(profile))
        while (tick_us < 1000 && 100 * tick_us <= profile->period / 1000)
            tick_us *= 10;
    return tick_us;
}

static void write_file(const struct profile *profile, bool is_for_page, struct sink *sink)
{
    g_autoptr(GArray) flat_stack = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(Interner) strings = interner_new();
    g_autoptr(Interner) functions = interner_new();
    g_autoptr(Interner) locations = interner_new();
    g_autofree uint32_t *location_of_frame = g_new0(uint32_t, interner_count(profile->frames));
    struct writer writer = {.profile = profile,
                            .sink = sink,
                            .out = sink->text,
                            .flat_stack = flat_stack,
                            .width = profile_measure_count(profile),
                            .is_for_page = is_for_page,
                            .tick_us = tick_us_for(profile),
                            .strings = strings,
                            .functions = functions,
                            .locations = locations,
                            .location_of_frame = location_of_frame};
    text_id(&writer, "");
    write_header(&writer);
    write_mappings(&writer);
    write_truncated_location(&writer);
    write_records(&writer);
    write_extras(&writer);
    for (uint32_t id = 0; id < interner_count(strings); id++) {
        ProtobufCBinaryData text = {interner_size(strings, id),
                                    (void *)interner_value(strings, id)};
        APPEND_ONE(&writer, strings, text);
    }
}

static void pprof_write(const struct profile *profile, struct sink *sink)
{
    write_file(profile, false, sink);
}

void pprof_write_for_page(const struct profile *profile, GString *out)
{
    write_file(profile, true, &(struct sink){.text = out});
}

const struct profile_format pprof_format = {
    "pprof", ".pb.gz", pprof_write, .gzipped = true, .shows_comparisons = true, .read = pprof_read};
