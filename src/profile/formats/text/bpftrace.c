/* Reads the maps that bpftrace prints. Each map with a stack among its keys is a measure.
 *
 *     @name[key,
 *         leaf+offset
 *         root+offset
 *     , key]: value
 */
#include <string.h>

#include "profile/format.h"
#include "profile/formats/text/input.h"

struct entry {
    char *map;
    struct profile_origin origin;
    unsigned keys;
    GArray *frames;
    guint stack_start; /* in `frames`, of the stack that is being read */
    bool in_kernel;
};

/* The bracket in a line that starts with "@name[", or NULL. */
static const char *opening_bracket(const struct lines *line)
{
    const char *at = line->start + 1;
    while (at < line->end && (g_ascii_isalnum(*at) || *at == '_'))
        at++;
    return *line->start == '@' && at < line->end && *at == '[' ? at : NULL;
}

static bool opens_stack(const struct lines *line)
{
    return opening_bracket(line) && (line->end[-1] == '[' || line->end[-1] == ',');
}

static bool bpftrace_recognize(struct bytes file)
{
    if (is_text(file) && file.size && memchr(file.data, '@', file.size))
        for (struct lines lines = lines_of(file); lines_next(&lines);)
            if (opens_stack(&lines))
                return true;
    return false;
}

/* The text does not say which stack is the kernel's, but that one starts at an entry point. */
static bool is_kernel_entry(const char *name)
{
    static const char *const prefixes[] = {"entry_SYS",
                                           "entry_INT80",
                                           "asm_exc_",
                                           "asm_sysvec_",
                                           "asm_common_interrupt",
                                           "ret_from_fork",
                                           "common_startup_64",
                                           "secondary_startup_64",
                                           "el0t_",
                                           "el1h_",
                                           "__primary_switched",
                                           "__secondary_switched"};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(name, prefixes[i]))
            return true;
    return false;
}

static void read_frame(struct profile *profile, struct entry *entry, const struct lines *line)
{
    const char *start = line->start;
    uint64_t address;
    if (!take_address(&start, line->end, &address))
        address = 0;
    struct profile_frame frame = text_frame(profile, address, start, line->end);
    entry->in_kernel |=
        frame.kind == FRAME_KERNEL || is_kernel_entry(profile_string(profile, frame.function));
    uint32_t id = profile_intern_frame(profile, frame);
    if (entry->frames->len <= MAX_DEPTH)
        g_array_append_val(entry->frames, id);
}

/* The kernel's stack goes on the leaf's side, whichever key it was. */
static void end_stack(struct profile *profile, struct entry *entry)
{
    guint depth = entry->frames->len - entry->stack_start;
    if (entry->in_kernel && depth) {
        g_autofree uint32_t *kernel = g_new(uint32_t, depth);
        for (guint i = 0; i < depth; i++) {
            struct profile_frame frame = *profile_frame(
                profile, g_array_index(entry->frames, uint32_t, entry->stack_start + i));
            frame.kind = FRAME_KERNEL;
            kernel[i] = profile_intern_frame(profile, frame);
        }
        g_array_set_size(entry->frames, entry->stack_start);
        g_array_prepend_vals(entry->frames, kernel, depth);
    }
    entry->stack_start = entry->frames->len;
    entry->in_kernel = false;
}

/* The first key that is not a number names the process. The others become labels. */
static bool read_keys(struct profile *profile, struct entry *entry, const char *start,
                      const char *end, GError **error)
{
    enum { MAX_KEYS = 64 };
    g_autofree char *text = g_strndup(start, end - start);
    g_auto(GStrv) keys = g_strsplit(text, ",", MAX_KEYS + 1);
    for (char **key = keys; *key; key++) {
        if (++entry->keys > MAX_KEYS)
            return intake_refuse(error, "a map is over the limit of %d keys", MAX_KEYS);
        if (!*g_strstrip(*key))
            continue;
        if (!entry->origin.process && (*key)[strspn(*key, "-0123456789")]) {
            entry->origin.process = profile_intern(profile, *key);
        } else {
            g_autofree char *label =
                g_strdup_printf("key%zu", profile_labels(profile, entry->origin.labels).count + 1);
            entry->origin.labels = profile_with_label(profile, entry->origin.labels, label, *key);
        }
    }
    return true;
}

/* The bracket of a final "]: number", or NULL. */
static const char *closing_bracket(const struct lines *line, guint64 *value)
{
    const char *bracket = memrchr(line->start, ']', line->end - line->start);
    if (!bracket || line->end - bracket < 3 || bracket[1] != ':')
        return NULL;
    g_autofree char *digits = g_strndup(bracket + 2, line->end - bracket - 2);
    return g_ascii_string_to_unsigned(g_strchug(digits), 10, 0, UINT64_MAX, value, NULL) ? bracket
                                                                                         : NULL;
}

/* Reads from the line that opens an entry to the one that closes it. */
static bool read_entry(struct text_input *input, struct entry *entry, GError **error)
{
    struct lines *line = &input->lines;
    const char *keys = opening_bracket(line) + 1, *close;
    guint64 value;
    while (!(close = closing_bracket(line, &value))) {
        if (line->end[-1] != '[' && line->end[-1] != ',')
            return intake_refuse(error,
                                 "a stack's value must be one number, as from count() or sum()");
        if (!read_keys(input->profile, entry, keys, line->end, error))
            return false;
        bool has_more;
        while ((has_more = lines_next(line)) && !strchr(",]@", *line->start))
            read_frame(input->profile, entry, line);
        if (!has_more || *line->start == '@')
            return intake_refuse(error, "a stack is cut short: expected \"]: \" and its count");
        end_stack(input->profile, entry);
        keys = line->start;
    }
    if (!read_keys(input->profile, entry, keys, close, error))
        return false;
    struct profile_sample sample = {.count = value,
                                    .weight = value,
                                    .origin = profile_intern_origin(input->profile, entry->origin)};
    struct profile_measure measure = {entry->map[1] ? entry->map + 1 : "samples", "count",
                                      .period = 1};
    return text_input_add(input, measure, sample, entry->frames, error);
}

static char *map_name(const struct lines *line)
{
    const char *bracket = opening_bracket(line);
    return bracket ? g_strndup(line->start, bracket - line->start) : NULL;
}

static struct profile *bpftrace_read(struct bytes file, G_GNUC_UNUSED const char *measure,
                                     GError **error)
{
    /* An entry whose stacks are empty has one line, like those of a map with no stacks. */
    g_autoptr(GHashTable) maps = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (struct lines lines = lines_of(file); lines_next(&lines);)
        if (opens_stack(&lines))
            g_hash_table_add(maps, map_name(&lines));

    g_auto(TextInput) input = text_input_open(file);
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    const struct lines *line = &input.lines;
    while (lines_next(&input.lines)) {
        g_autofree char *map = map_name(line);
        if (map && g_hash_table_contains(maps, map)) {
            struct entry entry = {map, .frames = g_array_set_size(frames, 0)};
            if (!read_entry(&input, &entry, error))
                return text_input_fail(&input, error);
        } else if (!g_strstr_len(line->start, MIN(line->end - line->start, 6), "Attach")) {
            text_input_stray(&input);
        }
    }
    return text_input_finish(&input);
}

const struct profile_format bpftrace_format = {
    .recognize = bpftrace_recognize, .read = bpftrace_read, .says_notes = true};
