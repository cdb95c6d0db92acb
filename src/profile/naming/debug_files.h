/* The debug files below the folders that a user names, by build id. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "symbols/symbols.h"

struct debug_files;

struct debug_files *debug_files_new(void);
void debug_files_free(struct debug_files *files);

/* Reads the headers of every file below `folder`. Fails only if the folder itself can't be read. */
bool debug_files_add(struct debug_files *files, const char *folder, GError **error);

/* The names of the build whose id is `build_id` in lower-case hex, or NULL. Close them. */
struct unspool_symbols *debug_files_open(const struct debug_files *files, const char *build_id);
