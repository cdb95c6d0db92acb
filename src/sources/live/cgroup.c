/* Under v1, a process has a path in each hierarchy, and most of them say little. A container's
 * runtime sets them all, but may leave the v2 path at its own service. systemd keeps a service's
 * whole path only in its own hierarchy and in v2.
 */
#include "sources/live/cgroup.h"

#include <glib.h>

char *cgroup_choose(const char *memberships)
{
    /* The best comes first. v2 has no name. */
    static const char *const hierarchies[] = {",perf_event,", ",name=systemd,", ",,",
                                              ",cpu,",        ",memory,",       ",pids,"};
    g_auto(GStrv) lines = g_strsplit(memberships ? memberships : "", "\n", 0);
    for (size_t i = 0; i < G_N_ELEMENTS(hierarchies); i++) {
        for (char **line = lines; *line; line++) {
            g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
            if (g_strv_length(fields) < 3 || g_str_equal(fields[2], "/"))
                continue;
            g_autofree char *controllers = g_strconcat(",", fields[1], ",", NULL);
            if (strstr(controllers, hierarchies[i]))
                return g_strdup(fields[2]);
        }
    }
    return *lines ? g_strdup("/") : NULL;
}
