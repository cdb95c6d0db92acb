/* The files that a target runs, in which its functions and probes are looked for. */
#pragma once

#include "sources/sampler.h"

/* Binaries, the program first: those that its processes have mapped, or that a command will load at
 * its start. For any other target, our own libraries. */
GPtrArray *target_files(const struct sampler_setup *setup);

/* By a path in the target's root, by the name of one of `files` ("libc" or "libc.so.6"), or on the
 * PATH. It is added to `files`, which holds the reference. */
struct binary *target_file_named(const struct sampler_setup *setup, GPtrArray *files,
                                 const char *name, GError **error);

/* Whether a process other than `pids` is running the file's code. */
bool file_is_run_by_others(const struct binary *binary, const GArray *pids);
