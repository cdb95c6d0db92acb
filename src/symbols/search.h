/* Finds the files that hold a binary's debug info.
 *
 * A file is used only if it proves to be from the same build: by its build id, or where the binary
 * has none by the checksum in .gnu_debuglink.
 */
#pragma once

#include "symbols/debuginfod.h"
#include "symbols/file.h"
#include "symbols/problem.h"

struct search {
    int root_fd;            /* the binary's root, or -1 for ours */
    char *directories;      /* the user's own, in our root and separated by colons; may be NULL */
    const char *debug_file; /* one more to try for the binary, in our root; may be NULL */
    bool use_network;       /* without it, what was downloaded earlier is still found */
    struct download_watch *watch; /* may be NULL */
    struct problem *problem;
};

bool usp_search_by_build_id(const struct search *search, struct bytes id, struct elf_file *found);

/* The separate debug file of `binary`. */
bool usp_search_debug_file(const struct search *search, const struct elf_file *binary,
                           struct elf_file *found);

/* The file that dwz moved shared DWARF into. False if `file` needs none, or it is missing. */
bool usp_search_supplement(const struct search *search, const struct elf_file *file,
                           struct elf_file *found);

/* Opens `name`, taken from the folder of `path` unless it is absolute. It proves nothing. */
bool usp_search_beside(const struct search *search, const char *path, const char *name,
                       struct elf_file *found);
