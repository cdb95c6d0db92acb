/* Reads the offset of a time namespace. */
#include "target/clock.h"

#include <stdlib.h>
#include <unistd.h>

#include "target/procfs.h"

int64_t clock_offset_ns(pid_t pid)
{
    g_autofree char *offsets = procfs_read(pid, "timens_offsets");
    if (!offsets || !g_str_has_prefix(offsets, "monotonic"))
        return 0;
    char *rest;
    int64_t seconds = strtoll(offsets + strlen("monotonic"), &rest, 10);
    return seconds * (int64_t)NS_PER_SECOND + strtoll(rest, NULL, 10);
}

uint64_t monotonic_ns(void)
{
    static int64_t offset_ns;
    static gsize is_known;
    if (g_once_init_enter(&is_known)) {
        offset_ns = clock_offset_ns(getpid());
        g_once_init_leave(&is_known, true);
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return timespec_ns(now) - offset_ns;
}
