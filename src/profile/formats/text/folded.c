/* Folded stacks: one line of "process;root;...;leaf count" for each distinct path.
 *
 * The format has no escapes, so a name's own semicolons are written as U+FF1B, which looks the
 * same in other tools, and are turned back on reading.
 */
#include <string.h>

#include "profile/format.h"
#include "profile/formats/text/input.h"
#include "profile/paths.h"
#include "profile/text.h"

#define WIDE_SEMICOLON "\xef\xbc\x9b"

/* Counts tell the whole story only if every sample weighs the same. */
static uint64_t value_of(const struct profile *profile, bool by_count, const struct tally *tally)
{
    uint64_t weight = tally->weight[SIDE_AFTER];
    if (by_count)
        return tally->count[SIDE_AFTER];
    return profile_weighs_time(profile) ? (weight + 500) / 1000 : weight;
}

static void folded_write(const struct profile *profile, struct sink *sink)
{
    GString *out = sink->text;
    g_autoptr(Paths) paths = paths_new(profile, PATHS_BY_NAME);
    paths_sort(paths);
    g_autoptr(GPtrArray) fields = g_ptr_array_new_with_free_func(text_free);
    for (guint id = 0; id < paths->steps->len; id++) {
        GString *field = g_string_new(NULL);
        text_append_printable(field, paths_step(paths, id)->name);
        g_string_replace(field, ";", WIDE_SEMICOLON, 0);
        g_string_append(field, step_suffix(paths_step(paths, id)));
        g_ptr_array_add(fields, field);
    }

    bool by_count = profile_weighs_evenly(profile);
    bool is_fraction = g_str_equal(profile_string(profile, profile->unit), FRACTION_UNIT);
    for (guint i = 0; i < paths->list->len; i++) {
        const struct path *path = paths_at(paths, i);
        for (uint32_t level = 0; level < path->steps.depth; level++) {
            const GString *field = fields->pdata[stack_at_level(path->steps, level)];
            g_string_append_len(out, field->str, field->len);
            g_string_append_c(out, level + 1 < path->steps.depth ? ';' : ' ');
        }
        uint64_t value = value_of(profile, by_count, &path->tally);
        if (is_fraction)
            text_append_fraction(out, value);
        else
            text_append_integer(out, value);
        g_string_append_c(out, '\n');
        sink_drain(sink);
    }
}

struct folded_reader {
    struct text_input *input;
    struct interner *fields; /* as they are spelled in the file */
    GArray *frame_of_field;
    GArray *frames;
    bool has_fractions, has_paths;
    uint64_t lines_with_two_numbers;
};

static GString *name_of_field(const char *field, size_t size)
{
    GString *name = g_string_new_len(field, size);
    g_string_replace(name, WIDE_SEMICOLON, ";", 0);
    return name;
}

static uint32_t frame_of_field(struct folded_reader *reader, const char *field, size_t size)
{
    uint32_t id = interner_add(reader->fields, field, size);
    if (id == reader->frame_of_field->len) {
        g_autoptr(GString) name = name_of_field(field, size);
        struct profile_frame frame = {0};
        if (remove_suffix(name, KERNEL_SUFFIX))
            frame.kind = FRAME_KERNEL;
        else if (remove_suffix(name, "_[j]") || remove_suffix(name, "_[1]"))
            frame.kind = FRAME_JIT;
        else if (remove_suffix(name, "_[0]"))
            frame.kind = FRAME_INTERPRETED;
        else
            frame.inlined = remove_suffix(name, "_[i]");
        frame.function = profile_intern_bytes(reader->input->profile, name->str, name->len);
        uint32_t frame_id = profile_intern_frame(reader->input->profile, frame);
        g_array_append_val(reader->frame_of_field, frame_id);
    }
    return g_array_index(reader->frame_of_field, uint32_t, id);
}

/* Fills in the sample and `frames` from the fields between `start` and `end`, read from the leaf
 * backwards. */
static void read_path(struct folded_reader *reader, const char *start, const char *end,
                      struct profile_sample *sample)
{
    struct profile *profile = reader->input->profile;
    g_array_set_size(reader->frames, 0);
    for (const char *mark;
         reader->frames->len <= MAX_DEPTH && (mark = memrchr(start, ';', end - start));
         end = mark) {
        size_t size = end - mark - 1;
        if (size == strlen(TRUNCATED_NAME) && memcmp(mark + 1, TRUNCATED_NAME, size) == 0) {
            sample->cut_reason = profile_intern(profile, "reason not recorded");
            profile->ends_unknown = false;
        } else {
            uint32_t frame = frame_of_field(reader, mark + 1, size);
            g_array_append_val(reader->frames, frame);
        }
    }
    g_autoptr(GString) process = name_of_field(start, end - start);
    struct profile_origin origin = {.process =
                                        profile_intern_bytes(profile, process->str, process->len)};
    sample->origin = profile_intern_origin(profile, origin);
}

static const char *last_word(const char *start, const char *end)
{
    while (end > start && !g_ascii_isspace(end[-1]))
        end--;
    return end;
}

struct number {
    uint64_t whole;
    double value;
    bool is_whole;
};

static bool parse_number(const char *start, const char *end, struct number *number)
{
    g_autofree char *word = g_strndup(start, end - start);
    guint64 whole;
    if (g_ascii_string_to_unsigned(word, 10, 0, UINT64_MAX, &whole, NULL)) {
        *number = (struct number){whole, whole, true};
        return true;
    }
    char *rest;
    double value = g_ascii_strtod(word, &rest);
    if (rest == word || *rest || word[strspn(word, "0123456789.eE+-")] || value < 0)
        return false;
    whole = MIN(value, 0x1p63);
    *number = (struct number){whole, value, whole >= value};
    return true;
}

/* Returns where the line's path ends, or NULL if the line does not end in a count. */
static const char *split_line(const struct lines *line, struct number *count)
{
    const char *word = last_word(line->start, line->end);
    return (word > line->start || line->indent) && parse_number(word, line->end, count)
               ? before_spaces(line->start, word)
               : NULL;
}

static bool has_path(const struct lines *line)
{
    return memchr(line->start, ';', line->end - line->start);
}

static bool is_comment(const struct lines *line)
{
    return *line->start == '#' && !has_path(line);
}

static bool has_fractions(struct lines lines)
{
    struct number count;
    while (lines_next(&lines))
        if (has_path(&lines) && split_line(&lines, &count) && !count.is_whole)
            return true;
    return false;
}

static bool refuse_line(GError **error)
{
    return intake_refuse(error, "expected folded stacks, each ending in a space and a "
                                "number, as in \"process;main;work 12\"");
}

/* A stack is no stray line if its count is malformed, or was cut off with the end of the file. */
static bool is_broken_stack(const struct lines *line)
{
    const char *word = last_word(line->start, line->end);
    word += *word == '-' && word + 1 < line->end;
    return has_path(line) && (g_ascii_isdigit(*word) || line->end == line->file_end);
}

static bool read_line(struct folded_reader *reader, GError **error)
{
    const struct lines *line = &reader->input->lines;
    struct number count, other;
    const char *end = split_line(line, &count);
    if (!end && is_broken_stack(line))
        return refuse_line(error);
    if (!end || (!count.is_whole && !reader->has_fractions)) {
        text_input_stray(reader->input);
        return true;
    }
    const char *word = last_word(line->start, end);
    reader->lines_with_two_numbers += word > line->start && parse_number(word, end, &other);
    reader->has_paths |= has_path(line);

    struct profile_measure measure = {"samples", "count", .period = 1};
    struct profile_sample sample = {.count = count.whole, .weight = count.whole};
    if (reader->has_fractions) {
        measure = (struct profile_measure){.name = "value", .unit = FRACTION_UNIT};
        sample.count = count.value > 0;
        sample.weight = MIN(count.value * FRACTION_SCALE + 0.5, 0x1p63);
    }
    read_path(reader, line->start, end - (end > line->start && end[-1] == ';'), &sample);
    return text_input_add(reader->input, measure, sample, reader->frames, error);
}

static struct profile *folded_read(struct bytes file, G_GNUC_UNUSED const char *measure,
                                   GError **error)
{
    g_auto(TextInput) input = text_input_open(file);
    g_autoptr(Interner) fields = interner_new();
    g_autoptr(GArray) field_frames = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    struct folded_reader reader = {&input, fields, field_frames, frames,
                                   .has_fractions = has_fractions(input.lines)};
    while (lines_next(&input.lines))
        if (!is_comment(&input.lines) && !read_line(&reader, error))
            return text_input_fail(&input, error);
    /* In any text, a few lines may end in a number. */
    if (input.strays && !reader.has_paths) {
        input.lines.number = input.first_stray;
        refuse_line(error);
        return text_input_fail(&input, error);
    }
    /* Any one name may end in a number, but not all. */
    if (input.intake.samples > 1 && reader.lines_with_two_numbers == input.intake.samples) {
        intake_refuse(error, "each line ends in two numbers, as a difference does; give the two "
                             "profiles to `unspool diff`");
        return NULL;
    }
    return text_input_finish(&input);
}

const struct profile_format folded_format = {
    "folded",           ".folded", folded_write, .says_notes = true, .recognize = is_text,
    .read = folded_read};
