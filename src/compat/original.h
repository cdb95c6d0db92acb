/* The functions that this library stands in for, for the work that it hands back.
 *
 * RTLD_NEXT would not do. It may find libunwind where libgcc is meant, it misses a library that
 * came with a plugin, and it allocates, while the caller may be malloc or a signal handler.
 */
#pragma once

#include "capture/module_record.h"

#define LIBGCC "libgcc_s.so.1"

struct original {
    const char *name;
    const char *library;    /* its file's name; NULL for the first module that has the function */
    _Atomic uint64_t found; /* the address, and above it the number of its module's record */
};

/* NULL if it is not loaded. The first call takes the loader's lock, but allocates nothing. */
void *usp_original_find(struct original *original);

/* The same, but loads its library if need be. */
void *usp_original_load(struct original *original);

/* Where the module at `address` defines `name`, or 0. Async-signal-safe. */
uint64_t usp_original_beside(uint64_t address, const char *name);

/* `function` in `library`, with its type, by one of the two functions above. */
#define ORIGINAL_BY(get, library, function)                  \
    ({                                                       \
        static struct original it = {#function, library, 0}; \
        (__typeof__(&(function)))get(&it);                   \
    })

/* Where the function at `address` starts, by libgcc's FDEs, which include those registered for JIT
 * code. 0 if it has none. */
uint64_t usp_libgcc_function_at(uint64_t address);
