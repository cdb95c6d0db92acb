/* Opens source files as the sampled process saw them, and as the user may.
 *
 * A profiled program chooses the paths in its own debug information, and could name a secret. So:
 * 1. A path resolves inside the root directory of the process, and only to a regular file.
 * 2. Root reads only files whose mode lets anyone read them, and under sudo only those that the
 *    user who ran sudo can reach.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* In place of a root directory's descriptor. */
enum { ROOT_OURS = -1, ROOT_UNKNOWN = -2 };

/* The root directories of a recording's processes, which stay open after those have ended. */
struct source_roots *source_roots_new(void);
void source_roots_free(struct source_roots *roots);

/* Notes that a profile's origin is the thread `tid`. Does nothing if `roots` is NULL. */
void source_roots_add(struct source_roots *roots, uint32_t origin, pid_t tid);

/* The origin's root. Processes that share one get the same descriptor, which `roots` owns. */
int source_roots_find(const struct source_roots *roots, uint32_t origin);

/* Returns the file's text, which the caller frees, or NULL. */
char *source_file_read(int root, const char *path, struct stat *status);
