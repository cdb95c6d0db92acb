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
    uint64_t device; /* only from usp_find_file_mapping */
};

/* The first mapping that ends above `address`, or zeros. */
void usp_find_mapping(uint64_t address, struct own_mapping *mapping);

/* The first mapping of a file's code, or else of its data, that overlaps a range. `path` receives
 * the name that the file has now. */
bool usp_find_file_mapping(uint64_t start, uint64_t end, bool executable,
                           struct own_mapping *mapping, char path[PATH_MAX]);
