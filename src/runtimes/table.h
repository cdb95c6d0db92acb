/* A runtime's own table of the functions in a binary, with their names and unwind rules.
 *
 * This part of a runtime is in libunspool-symbols too, so it lives in the runtime's table/ folder
 * and needs only libc. Addresses are link-time ones, and the ELF bytes must outlive the table.
 */
#pragma once

#include <unspool/symbols.h>

#include "rules/unwind_info.h"

struct table_function {
    const char *name;
    uint64_t start, end;
};

typedef void table_span_fn(void *context, uint64_t start, uint64_t end);

/* Embed this first in the runtime's own state. */
struct runtime_table {
    struct runtime_rules rules;
    const char *runtime; /* its name in the registry */
    const char *section;
    uint64_t start, end; /* of the code that it describes */
    size_t rules_size;   /* in bytes */
    uint32_t function_count;

    /* As unspool_symbols_lookup. `start` gets the first address of the outermost function. */
    int (*look_up)(const struct runtime_table *table, uint64_t address,
                   struct unspool_location *locations, int size, uint64_t *start);
    /* False for a damaged record. Unless it is NULL, `framed` gets each range of the function that
     * has a frame pointer, and the function's end then leaves out its padding. */
    bool (*function)(const struct runtime_table *table, uint32_t index,
                     struct table_function *function, table_span_fn *framed, void *context);
};

/* NULL if the file has none, which is quick to tell. Release it with free(). */
struct runtime_table *usp_runtime_table_open(const struct elf *elf);

static inline bool runtime_table_covers(const struct runtime_table *table, uint64_t address)
{
    return table && address >= table->start && address < table->end;
}
