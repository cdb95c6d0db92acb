/* The machine that reports come from, as far as the recorder may know it beyond them.
 *
 * A source supplies one: /proc for a live recording, a file's headers for a saved one. The recorder
 * asks nothing of anyone else, so the same reports and answers always give the same profile.
 */
#pragma once

#include "target/layout.h"

/* A host's own struct starts with this. Every function but `map` may be NULL, for "unknown". */
struct host {
    uint16_t machine; /* as for layout_new() */
    /* The reported ids are those of our own machine, so layouts carry them, and runtimes may read
     * those processes and their files. */
    bool is_live;

    /* Finds the binary behind a reported mapping, and maps it. */
    void (*map)(struct host *host, struct layout *layout, const struct mapped_file *file);
    /* Maps all that a process has now, as seen by thread `tid`, or by any if that is 0. Returns
     * false if we lack the right. */
    bool (*load_layout)(struct host *host, struct layout *layout, pid_t tid);
    bool (*read_memory)(struct host *host, pid_t pid, uint64_t address, void *out, size_t size);

    /* Each returns NULL if it is unknown. The caller frees it. */
    char *(*thread_name)(struct host *host, pid_t tid);
    char *(*role)(struct host *host, pid_t pid); /* a better name, from the title that it set */
    char *(*cgroup)(struct host *host, pid_t pid);
    /* For threads whose exit may have gone unreported. */
    bool (*has_ended)(struct host *host, pid_t tid);

    /* Hints that a kernel address will need a name. */
    void (*expect_kernel_name)(struct host *host);
    /* Lasts until end_profile(). With NULL, it may set `problem` to a note for the user. */
    const char *(*kernel_name)(struct host *host, uint64_t address, const char **problem);

    /* A report's time, since the Unix epoch. */
    uint64_t (*epoch_ns)(struct host *host, uint64_t time_ns);
    /* Hears of each origin of the profile, with one of its threads. */
    void (*meet_origin)(struct host *host, uint32_t origin, pid_t tid);
    /* A profile has been taken, so what was kept for it can go. */
    void (*end_profile)(struct host *host);
};
