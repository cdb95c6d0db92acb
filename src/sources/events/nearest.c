/* Ranks names by edit distance. One that holds the whole of the wrong name counts as near. */
#include "sources/events/nearest.h"

#include "profile/text.h"

enum { LONGEST_NAME = 128, EDIT = 16 };

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[LONGEST_NAME + 1], width = strlen(b);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replaced = diagonal + (g_ascii_tolower(*a) != g_ascii_tolower(b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void nearest_offer(struct nearest *nearest, const char *name)
{
    size_t length = strlen(name), wanted = strlen(nearest->wanted);
    if (!length || length > LONGEST_NAME || wanted > LONGEST_NAME)
        return;
    size_t distance = strcasestr(name, nearest->wanted)
                          ? EDIT + length - wanted
                          : EDIT * edit_distance(name, nearest->wanted);
    if (distance > EDIT * MAX(wanted / 2, 2) + EDIT / 2 && !strcasestr(name, nearest->wanted))
        return;
    size_t rank = 0;
    for (; rank < NEAREST_NAMES && nearest->names[rank] && nearest->distances[rank] <= distance;
         rank++)
        if (g_str_equal(nearest->names[rank], name))
            return;
    if (rank == NEAREST_NAMES)
        return;
    g_free(nearest->names[NEAREST_NAMES - 1]);
    for (size_t i = NEAREST_NAMES - 1; i > rank; i--) {
        nearest->names[i] = nearest->names[i - 1];
        nearest->distances[i] = nearest->distances[i - 1];
    }
    nearest->names[rank] = g_strdup(name);
    nearest->distances[rank] = distance;
}

bool nearest_fail(const struct nearest *nearest, GError **error, const char *format, ...)
{
    g_autoptr(GString) text = g_string_new(NULL);
    va_list arguments;
    va_start(arguments, format);
    g_string_vprintf(text, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < NEAREST_NAMES && nearest->names[i]; i++) {
        g_string_append(text, i ? ", " : "; the nearest: ");
        g_string_append(text, nearest->prefix ? nearest->prefix : "");
        text_append_printable(text, nearest->names[i]);
    }
    return fail_with(error, ERROR_NOT_FOUND, "%s", text->str);
}

void nearest_clear(struct nearest *nearest)
{
    for (size_t i = 0; i < NEAREST_NAMES; i++)
        g_free(nearest->names[i]);
}
