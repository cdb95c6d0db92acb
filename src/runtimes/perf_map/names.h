/* Names for the code that one process compiled at run time, from its perf map and its jitdump.
 *
 * 1. The files are read as they grow, inside the process's root, and only if it owns them.
 * 2. Times are CLOCK_MONOTONIC, in nanoseconds.
 */
#pragma once

#include <sys/types.h>

#include "rules/cfi.h"

struct jit_names;

/* Call it while the process lives, as soon as it has anonymous code. Never NULL. The names stay
 * readable after it exits, which is when a JVM writes its map. */
struct jit_names *jit_names_new(pid_t pid);
/* For a process that ran earlier, or elsewhere. `root` is a directory, or -1 for ours. */
struct jit_names *jit_names_recorded(pid_t pid, int root);
void jit_names_free(struct jit_names *names);

/* A runtime announces its jitdump by mapping it as code. */
bool jit_is_dump(const char *mapped_path);
void jit_names_add_dump(struct jit_names *names, const char *mapped_path);

/* The name of the code that was at `address` at that time, valid until jit_names_free(). Ask when
 * the sample arrives. After NULL, ask again when the recording ends. */
const char *jit_names_find(struct jit_names *names, uint64_t address, uint64_t time_ns);

/* Points `cfi` at the .eh_frame that the jitdump gives for that code. A time of 0 means now. */
bool jit_names_find_cfi(struct jit_names *names, uint64_t address, uint64_t time_ns,
                        struct cfi *cfi);
