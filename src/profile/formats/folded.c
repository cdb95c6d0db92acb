/* Folded stacks: one line of "process;root;...;leaf count" for each distinct path.
 *
 * The format has no escapes, so a name's own semicolons are written as U+FF1B, which looks the
 * same in other tools, and are turned back on reading.
 */
#include <string.h>

#include "profile/format.h"
#include "profile/intake.h"
#include "profile/paths.h"
#include "profile/text.h"

#define WIDE_SEMICOLON "\xef\xbc\x9b"
#define UTF8_BOM       "\xef\xbb\xbf"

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
    for (guint i = 0; i < paths->list->len; i++) {
        const struct path *path = paths_at(paths, i);
        for (uint32_t level = 0; level < path->steps.depth; level++) {
            const GString *field = fields->pdata[stack_at_level(path->steps, level)];
            g_string_append_len(out, field->str, field->len);
            g_string_append_c(out, level + 1 < path->steps.depth ? ';' : ' ');
        }
        text_append_integer(out, value_of(profile, by_count, &path->tally));
        g_string_append_c(out, '\n');
        sink_drain(sink);
    }
}

struct folded_reader {
    struct profile *profile;
    struct intake intake;
    struct interner *fields; /* as they are spelled in the file */
    GArray *frame_of_field;
    GArray *frames;
    uint64_t lines_with_two_numbers;
};

static bool has_utf16_bom(struct bytes file)
{
    return file.size >= 2 &&
           (memcmp(file.data, "\xff\xfe", 2) == 0 || memcmp(file.data, "\xfe\xff", 2) == 0);
}

/* A pprof file has control characters, its tags and lengths, among its first few bytes. */
static bool folded_recognize(struct bytes file)
{
    for (size_t i = 0; i < MIN(file.size, 64); i++)
        if (file.data[i] < ' ' && !g_ascii_isspace(file.data[i]))
            return has_utf16_bom(file);
    return true;
}

static bool remove_suffix(GString *name, const char *suffix)
{
    bool found = g_str_has_suffix(name->str, suffix);
    g_string_truncate(name, name->len - (found ? strlen(suffix) : 0));
    return found;
}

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
        else if (remove_suffix(name, "_[j]"))
            frame.kind = FRAME_JIT;
        else
            frame.inlined = remove_suffix(name, "_[i]");
        frame.function = profile_intern_bytes(reader->profile, name->str, name->len);
        uint32_t frame_id = profile_intern_frame(reader->profile, frame);
        g_array_append_val(reader->frame_of_field, frame_id);
    }
    return g_array_index(reader->frame_of_field, uint32_t, id);
}

/* Fills in the sample from the fields between `start` and `end`, read from the leaf backwards. */
static bool read_path(struct folded_reader *reader, const char *start, const char *end,
                      struct profile_sample *sample, GError **error)
{
    struct profile *profile = reader->profile;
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
    if (!intake_stack(&reader->intake, reader->frames->len, error))
        return false;
    g_autoptr(GString) process = name_of_field(start, end - start);
    struct profile_origin origin = {.process =
                                        profile_intern_bytes(profile, process->str, process->len)};
    sample->origin = profile_intern_origin(profile, origin);
    sample->stack =
        profile_intern_stack(profile, (void *)reader->frames->data, reader->frames->len);
    return true;
}

static const char *before_spaces(const char *start, const char *end)
{
    while (end > start && g_ascii_isspace(end[-1]))
        end--;
    return end;
}

static bool ends_in_number(const char *start, const char *end)
{
    const char *digits = end;
    while (digits > start && g_ascii_isdigit(digits[-1]))
        digits--;
    return digits < end && digits > start && g_ascii_isspace(digits[-1]);
}

static bool read_line(struct folded_reader *reader, const char *start, const char *end,
                      GError **error)
{
    end = before_spaces(start, end);
    while (start < end && g_ascii_isspace(*start))
        start++;
    if (start == end || (*start == '#' && !memchr(start, ';', end - start)))
        return true;

    const char *last_word = end;
    while (last_word > start && !g_ascii_isspace(last_word[-1]))
        last_word--;
    g_autofree char *digits = g_strndup(last_word, end - last_word);
    guint64 count;
    if (last_word == start || !g_ascii_string_to_unsigned(digits, 10, 0, UINT64_MAX, &count, NULL))
        return intake_refuse(error, "expected folded stacks, each ending in a space and a whole "
                                    "number, as in \"process;main;work 12\"");

    end = before_spaces(start, last_word);
    reader->lines_with_two_numbers += ends_in_number(start, end);
    struct profile_sample sample = {.count = count, .weight = count};
    if (!intake_samples(&reader->intake, 1, error) ||
        !intake_values(&reader->intake, &sample.value, 1, error) ||
        !read_path(reader, start, end, &sample, error))
        return false;
    if (count)
        profile_add(reader->profile, sample);
    return true;
}

static struct profile *read_text(const char *text, size_t size, GError **error)
{
    g_autoptr(Profile) profile = profile_new();
    profile_declare(profile, &(struct profile_measure){"samples", "count", .period = 1}, 1);
    profile->ends_unknown = true;

    g_autoptr(Interner) fields = interner_new();
    g_autoptr(GArray) field_frames = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    struct folded_reader reader = {profile, {0}, fields, field_frames, frames, 0};
    char newline = memchr(text, '\n', size) ? '\n' : '\r';
    for (size_t at = 0, number = 1; at < size; number++) {
        /* Files that were joined have one in the middle too. */
        if (size - at >= strlen(UTF8_BOM) && memcmp(text + at, UTF8_BOM, strlen(UTF8_BOM)) == 0)
            at += strlen(UTF8_BOM);
        const char *end = memchr(text + at, newline, size - at);
        end = end ? end : text + size;
        if (!read_line(&reader, text + at, end, error)) {
            g_prefix_error(error, "line %zu: ", number);
            return NULL;
        }
        at = end - text + 1;
    }
    /* Any one name may end in a number, but not all. */
    if (reader.intake.samples > 1 && reader.lines_with_two_numbers == reader.intake.samples) {
        intake_refuse(error, "each line ends in two numbers, as a difference does; give the two "
                             "profiles to `unspool diff`");
        return NULL;
    }
    return g_steal_pointer(&profile);
}

static struct profile *folded_read(struct bytes file, G_GNUC_UNUSED const char *measure,
                                   GError **error)
{
    const char *text = file.size ? (const char *)file.data : "";
    if (!has_utf16_bom(file))
        return read_text(text, file.size, error);
    gsize size;
    g_autofree char *converted = g_convert(text, file.size, "UTF-8", "UTF-16", NULL, &size, error);
    return converted ? read_text(converted, size, error) : NULL;
}

const struct profile_format folded_format = {"folded", ".folded", folded_write,
                                             .recognize = folded_recognize, .read = folded_read};
