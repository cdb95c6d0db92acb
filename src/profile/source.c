/* Reads source lines into a profile.
 *
 * A profiled program chooses the paths in its own debug information, and could name a secret.
 * So only regular files are read, and by root only those whose mode lets anyone read them.
 */
#include "profile/source.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SOURCE_SIZE = 64 << 20, MAX_LINE_SIZE = 200 };

static bool may_read(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
           status.st_size <= MAX_SOURCE_SIZE && (geteuid() != 0 || status.st_mode & S_IROTH);
}

static int compare_places(const void *left, const void *right)
{
    const struct profile_source_line *a = left, *b = right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->line > b->line) - (a->line < b->line);
}

/* `wanted` holds one file's lines, in order, with repeats. */
static bool add_lines_of_file(struct profile *profile, struct profile_source_line *wanted,
                              size_t count)
{
    const char *path = profile_string(profile, wanted->file);
    g_autofree char *content = NULL;
    if (!may_read(path) || !g_file_get_contents(path, &content, NULL, NULL))
        return false;
    char *rest = content, *text = NULL;
    uint32_t number = 0;
    for (size_t i = 0; i < count; i++) {
        if (wanted[i].line == number)
            continue;
        while (number < wanted[i].line && (text = strsep(&rest, "\n")))
            number++;
        if (!text)
            break;
        g_strstrip(text);
        wanted[i].text = profile_intern_bytes(profile, text, strnlen(text, MAX_LINE_SIZE));
        g_array_append_val(profile->source_lines, wanted[i]);
    }
    return true;
}

void source_add_lines(struct profile *profile)
{
    g_autoptr(GArray) places = g_array_new(false, false, sizeof(struct profile_source_line));
    for (uint32_t id = 0; id < interner_count(profile->frames); id++) {
        const struct profile_frame *frame = profile_frame(profile, id);
        struct profile_source_line place = {frame->file, frame->line, 0};
        if (place.file && place.line)
            g_array_append_val(places, place);
    }
    g_array_sort(places, compare_places);

    struct profile_source_line *wanted = (struct profile_source_line *)places->data;
    size_t missing = 0;
    for (size_t first = 0, end = 0; first < places->len; first = end) {
        while (end < places->len && wanted[end].file == wanted[first].file)
            end++;
        missing += !add_lines_of_file(profile, wanted + first, end - first);
    }
    if (missing)
        profile_note(profile, "the text of %zu source files could not be read", missing);
}
