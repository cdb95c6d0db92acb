/* What the command needs of a binary's names, beyond <unspool/symbols.h>.
 *
 * To name a batch: unspool_symbols_prepare, then unspool_symbols_lookup for each address.
 * Strings and bytes that a handle returns live until it is closed.
 */
#pragma once

#include <unspool/symbols.h>

#include "image/elf.h"

/* Compilers stop inlining far short of this, so it suits an array of locations. */
enum { SYMBOLS_MAX_CHAIN = 256 };

/* Where a binary is. Give `bytes`, `fd`, both, or neither and a `path` or `build_id`.
 * Descriptors and strings are copied. Always set both descriptors, since 0 is one. */
struct symbols_origin {
    struct bytes bytes; /* the whole file; must outlive the handle */
    int fd;             /* the file, or -1 */
    const char *path;   /* as its process sees it: for messages, and to find files beside it */
    /* With neither bytes nor fd: use `path` only if it has this id, else a debug file that does. */
    struct bytes build_id;
    int root_fd;                   /* the process's root directory, or -1 for ours */
    const char *debug_directories; /* as in struct unspool_symbols_options */
    const char *debug_file;        /* one more to try, or NULL; must outlive the handle */
    unsigned flags;                /* enum unspool_symbols_flags */
};

/* On failure sets errno, and `why` to words that fit after "FILE: ". Costs a few system calls. */
struct unspool_symbols *usp_symbols_open(const struct symbols_origin *origin, const char **why);

/* The file that was opened. When that was by build id, it may be a debug file, with no code. */
const struct elf *usp_symbols_elf(const struct unspool_symbols *symbols);

/* The first address of the function that holds `address`, by its symbol, its unwind information or
 * its instructions, or `address` itself outside the code: the START of "file+0xSTART". */
uint64_t usp_symbols_function_start(struct unspool_symbols *symbols, uint64_t address);

/* The range of the function with this name in the symbol tables, mangled or not. */
bool usp_symbols_find_function(struct unspool_symbols *symbols, const char *name, uint64_t *start,
                               uint64_t *size);

/* .debug_frame, decompressed, from the binary or else its debug file. */
struct bytes usp_symbols_debug_frame(struct unspool_symbols *symbols);

/* Where a binary's names come from. */
struct symbols_sources {
    const char *debug_file; /* the path of the separate debug file, or NULL */
    size_t dwarf_units;
    size_t symtab, dynsym, mini_debug_info, plt; /* functions in each */
    const struct runtime_table *runtime_table;   /* may be NULL */
};

struct symbols_sources usp_symbols_sources(struct unspool_symbols *symbols);
