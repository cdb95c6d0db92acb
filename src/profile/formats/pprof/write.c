/* Writes pprof.
 *
 * 1. Protobuf messages merge when they are joined, so the file is a series of small Profiles.
 * 2. The strings come last, so a file that was cut anywhere does not read as a whole one.
 */
#include "profile/formats/codecs.h"
#include "profile/formats/pprof/writer.h"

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
    g_autofree uint64_t *levels = extras.levels = g_new(uint64_t, 3 * profile->levels->len);
    for (guint i = 0; i < profile->levels->len; i++) {
        struct profile_level level = g_array_index(profile->levels, struct profile_level, i);
        levels[extras.n_levels++] = level.time_ns;
        levels[extras.n_levels++] = string_id(writer, level.site);
        levels[extras.n_levels++] = level.bytes;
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
    pprof_write_records(&writer);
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
