/* The list of measures. */
#include "store/measures.h"

#include <glib.h>

static const struct stored_measure measures[] = {
    {"alloc_objects", "count", false}, {"alloc_space", "bytes", false},
    {"inuse_objects", "count", true},  {"inuse_space", "bytes", true},
    {"peak_space", "bytes", true},     {"temporary_objects", "count", false},
    {"off-cpu", "nanoseconds", false}, {"wall", "nanoseconds", false},
};

const struct stored_measure *stored_measure_named(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(measures); i++)
        if (g_str_equal(measures[i].name, name))
            return &measures[i];
    return NULL;
}

char *stored_measure_names(void)
{
    GString *names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(measures); i++)
        g_string_append_printf(names, "%s%s", i ? ", " : "", measures[i].name);
    return g_string_free(names, false);
}
