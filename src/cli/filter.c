/* Names the frames in a log or a crash report.
 *
 * 1. Each line stands alone, so a log may interleave them, and put its own text around each.
 * 2. A line that is no frame is copied byte for byte.
 * 3. A frame keeps its path and build id until it has a source line, so it can be filtered again.
 */
#include "cli/filter.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "cli/filter_modules.h"
#include "cli/plain_text.h"
#include "profile/text.h"
#include "report/crash.h"
#include "symbols/demangle.h"

/* As src/report/stack_text.c writes it. */
#define FRAME_PATTERN                                           \
    "(#\\d++ ++0x[0-9a-f]{16})(?: in ([^(]+)(\\+0x[0-9a-f]+))?" \
    " \\(([^(]+)\\+(0x[0-9a-f]{1,16})\\)(?: \\(BuildId: ((?:[0-9a-f]{2})+)\\))?"

enum { HEAD = 1, SYMBOL, OFFSET, PATH, ADDRESS, BUILD_ID, PART_COUNT };

struct filter {
    FILE *out;
    GRegex *pattern;
    struct filter_modules *modules;
    GHashTable *answers; /* a frame's text after its head, to the lines that replace that */
};

enum { MAX_ANSWERS = 1 << 18 };

static char *text_of_call(const struct unspool_location *call, char *const *parts, bool inlined)
{
    g_autoptr(GString) text = g_string_new(NULL);
    if (call->function || parts[SYMBOL][0])
        g_string_append_printf(text, " in %s", call->function ? call->function : parts[SYMBOL]);
    g_string_append_printf(text, " at %s:%u", call->file ? call->file : "??", call->line);
    if (call->column)
        g_string_append_printf(text, ":%u", call->column);
    if (inlined)
        g_string_append(text, " [inlined]");
    else
        g_string_append_printf(text, " (%s, %s)", text_basename(parts[PATH]), parts[ADDRESS]);
    return plain_text(text->str);
}

/* With no source line, only the name can get better. */
static char *text_without_source(const char *function, char *const *parts)
{
    g_autofree char *demangled = usp_demangle(parts[SYMBOL]);
    g_autoptr(GString) text = g_string_new(NULL);
    if (parts[SYMBOL][0])
        g_string_printf(text, " in %s%s", demangled ? demangled : parts[SYMBOL], parts[OFFSET]);
    else if (function)
        g_string_printf(text, " in %s", function);
    g_string_append_printf(text, " (%s+%s)", parts[PATH], parts[ADDRESS]);
    if (parts[BUILD_ID][0])
        g_string_append_printf(text, " (BuildId: %s)", parts[BUILD_ID]);
    return plain_text(text->str);
}

static char **answer(struct filter *filter, const GMatchInfo *match)
{
    g_auto(GStrv) parts = g_new0(char *, PART_COUNT + 1);
    for (int i = 0; i < PART_COUNT; i++)
        if (!(parts[i] = g_match_info_fetch(match, i)))
            parts[i] = g_strdup("");
    struct unspool_location chain[SYMBOLS_MAX_CHAIN];
    struct logged_frame frame = {parts[PATH], parts[BUILD_ID], strtoull(parts[ADDRESS], NULL, 16)};
    int length = filter_modules_lookup(filter->modules, frame, chain);
    char **lines = g_new0(char *, length + 2);
    if (length <= 1 && !(length && chain[0].file))
        lines[0] = text_without_source(length ? chain[0].function : NULL, parts);
    else
        for (int i = 0; i < length; i++)
            lines[i] = text_of_call(&chain[i], parts, i + 1 < length);
    return lines;
}

/* Each inlined call gets a line of its own, inside the same text of the log's. */
static bool filter_frame(struct filter *filter, const char *line, size_t size)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (size > INT_MAX || !g_regex_match_full(filter->pattern, line, size, 0, 0, &match, NULL))
        return false;
    int head_end, end;
    g_match_info_fetch_pos(match, HEAD, NULL, &head_end);
    g_match_info_fetch_pos(match, 0, NULL, &end);
    g_autofree char *key = g_strndup(line + head_end, end - head_end);
    char **lines = g_hash_table_lookup(filter->answers, key);
    if (!lines) {
        if (g_hash_table_size(filter->answers) == MAX_ANSWERS)
            g_hash_table_remove_all(filter->answers);
        g_hash_table_insert(filter->answers, g_steal_pointer(&key), lines = answer(filter, match));
    }
    for (; *lines; lines++) {
        fwrite(line, 1, head_end, filter->out);
        fputs(*lines, filter->out);
        fwrite(line + end, 1, size - end, filter->out);
        if (lines[1] && line[size - 1] != '\n')
            fputc('\n', filter->out);
    }
    return true;
}

static void name_json_frame(struct filter *filter, json_t *frame)
{
    const char *path, *build_id, *address, *symbol = "";
    if (json_unpack(frame, "{s:s, s:s, s:s, s?s}", "module", &path, "build_id", &build_id,
                    "address", &address, "symbol", &symbol) != 0)
        return;
    struct unspool_location chain[SYMBOLS_MAX_CHAIN];
    int length = filter_modules_lookup(
        filter->modules, (struct logged_frame){path, build_id, strtoull(address, NULL, 16)}, chain);
    g_autofree char *demangled = usp_demangle(symbol);
    if (!length && symbol[0] && !json_object_get(frame, "source"))
        chain[length++] = (struct unspool_location){.function = demangled ? demangled : symbol};
    json_t *calls = json_array();
    for (int i = 0; i < length; i++)
        json_array_append_new(
            calls, json_pack("{s:o, s:o, s:I, s:I, s:b}", "function", plain_json(chain[i].function),
                             "file", plain_json(chain[i].file), "line", (json_int_t)chain[i].line,
                             "column", (json_int_t)chain[i].column, "inlined", i + 1 < length));
    if (length)
        json_object_set(frame, "source", calls);
    json_decref(calls);
}

static bool filter_json(struct filter *filter, const char *line, size_t size)
{
    const char *start = memmem(line, size, CRASH_JSON_START, strlen(CRASH_JSON_START));
    json_error_t position;
    json_t *report =
        start ? json_loadb(start, line + size - start, JSON_DISABLE_EOF_CHECK, &position) : NULL;
    if (!report)
        return false;
    size_t i, j;
    json_t *thread, *frame;
    json_array_foreach(json_object_get(report, "threads"), i, thread)
    {
        json_array_foreach(json_object_get(thread, "frames"), j, frame)
        {
            name_json_frame(filter, frame);
        }
    }
    const char *rest = start + position.position;
    fwrite(line, 1, start - line, filter->out);
    json_dumpf(report, filter->out, JSON_COMPACT);
    fwrite(rest, 1, line + size - rest, filter->out);
    json_decref(report);
    return true;
}

int filter_log(FILE *in, FILE *out, const struct filter_options *options)
{
    g_autoptr(GRegex) pattern = g_regex_new(FRAME_PATTERN, G_REGEX_RAW | G_REGEX_OPTIMIZE, 0, NULL);
    g_autoptr(GHashTable) answers =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_strfreev);
    struct filter filter = {out, pattern, filter_modules_new(options), answers};
    struct stat status;
    bool is_live = fstat(fileno(in), &status) != 0 || !S_ISREG(status.st_mode);
    g_autofree char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; !ferror(out) && (size = getline(&line, &capacity, in)) > 0;) {
        if (!filter_json(&filter, line, size) &&
            !(memchr(line, '#', size) && filter_frame(&filter, line, size)))
            fwrite(line, 1, size, out);
        /* Behind `tail -f`, show what there is before waiting for more. */
        if (is_live && poll(&(struct pollfd){fileno(in), POLLIN, 0}, 1, 0) == 0)
            fflush(out);
    }
    if (ferror(in))
        cli_say("cannot read the log: %s", g_strerror(errno));
    filter_modules_free(filter.modules);
    return ferror(in) ? EXIT_FAILURE : EXIT_SUCCESS;
}
