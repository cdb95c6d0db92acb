/* libunspool-symbols: addresses to functions, source lines and inlined calls.
 *
 * Any number of threads may share a handle. Everything here allocates and locks, so none of it is
 * for a signal handler. On failure a function returns -1 or NULL, and sets errno.
 */
#ifndef UNSPOOL_SYMBOLS_H
#define UNSPOOL_SYMBOLS_H

#include <unspool/base.h>

/* One function at an address. What is unknown is NULL or 0. */
struct unspool_location {
    const char *function;     /* as a programmer would write it */
    const char *linkage_name; /* before demangling; the same string if it was not mangled */
    const char *file;
    uint32_t line, column;
    uint32_t discriminator; /* tells apart the blocks of code that share a line */
    uint32_t start_line;    /* where the function is declared */
};

enum unspool_symbols_flags {
    UNSPOOL_SYMBOLS_MANGLED = 1,      /* leave `function` mangled */
    UNSPOOL_SYMBOLS_NO_CACHE = 2,     /* neither read nor write the index on disk */
    UNSPOOL_SYMBOLS_NO_NETWORK = 4,   /* ask no debuginfod server */
    UNSPOOL_SYMBOLS_NO_THREADS = 8,   /* do all work on the calling thread */
    UNSPOOL_SYMBOLS_TABLES_ONLY = 16, /* read no DWARF and no debug file: quick, and small */
};

struct unspool_symbols_options {
    size_t size; /* sizeof(struct unspool_symbols_options) */
    unsigned flags;
    const char *root;              /* what the binary and its debug files see as "/" */
    const char *debug_directories; /* separated by colons; searched before /usr/lib/debug */
};

/* The names of one binary. */
struct unspool_symbols;

/* `options` may be NULL. ENOEXEC means that the file is not a linked 64-bit ELF program or library.
 * Debug info is looked for, and read, when it is first needed. */
UNSPOOL_API struct unspool_symbols *
unspool_symbols_open(const char *path, const struct unspool_symbols_options *options);

/* Frees the handle, and every string that came from it. Accepts NULL. */
UNSPOOL_API void unspool_symbols_close(struct unspool_symbols *symbols);

/* Names a link-time address, as `nm` prints them. For a return address, pass the one before it.
 * Stores the innermost inlined function first, and last the function that holds them all.
 * Returns the length of that chain, of which at most `size` are stored, or 0 if nothing is known.
 */
UNSPOOL_API int unspool_symbols_lookup(struct unspool_symbols *symbols, uint64_t address,
                                       struct unspool_location *locations, int size);

/* Reads what these addresses will need, on several threads. It changes speed, never results. */
UNSPOOL_API void unspool_symbols_prepare(struct unspool_symbols *symbols, const uint64_t *addresses,
                                         size_t count);

/* The first damage that was met so far, as a message that names the file, or NULL if none was.
 * Look-ups go on with whatever can still be read. */
UNSPOOL_API const char *unspool_symbols_problem(struct unspool_symbols *symbols);

/* As unspool_symbols_lookup, for an address in this process. The strings are never freed. It
 * starts no thread and keeps no index on disk, unless unspool_symbolize_configure says so. */
UNSPOOL_API int unspool_symbolize(const void *address, struct unspool_location *locations,
                                  int size);

/* Sets the flags and the debug directories for the modules that unspool_symbolize has yet to meet.
 * Flags of 0 allow threads and the index on disk. Strings are copied. */
UNSPOOL_API int unspool_symbolize_configure(const struct unspool_symbols_options *options);

/* Rewrites a demangled C++ name as a programmer would, in place: with no default template arguments
 * or inline namespaces, and with `std::string` for its template. Returns `name`. */
UNSPOOL_API char *unspool_simplify_name(char *name);

#endif
