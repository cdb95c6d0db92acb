/* This process's mappings, as /proc lists them. Async-signal-safe, and keeps errno. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* What the kernel appends to the path of a file that has no name any more. */
#define DELETED_SUFFIX " (deleted)"

struct own_mapping {
    uint64_t start, end, offset, inode;
    bool executable;
};

/* The first mapping of code, or else of data, that overlaps a range. If `path` is not NULL, only a
 * file's counts, and `path` receives the name that the file has now. */
bool usp_find_mapping(uint64_t start, uint64_t end, bool executable, struct own_mapping *mapping,
                      char path[PATH_MAX]);
