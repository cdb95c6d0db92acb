/* All the names that a binary has without DWARF. Each table is sorted when it is first needed.
 * Any thread may look up. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "symbols/file.h"
#include "symbols/name_table.h"
#include "symbols/problem.h"
#include "symbols/section.h"

/* In the order that they are tried. MiniDebugInfo leaves out what .dynsym has. */
enum table_kind {
    TABLE_DEBUG_SYMTAB,
    TABLE_SYMTAB,
    TABLE_DYNSYM,
    TABLE_MINI_DEBUG_INFO,
    TABLE_STUBS,
    TABLE_KINDS,
};

/* Set the first three fields, and zero the rest. */
struct tables {
    const struct elf_file *binary, *debug_file; /* the latter may be closed */
    struct problem *problem;
    pthread_mutex_t locks[TABLE_KINDS];
    atomic_bool built[TABLE_KINDS];
    struct name_table of[TABLE_KINDS];
    struct section mini_bytes;
    struct elf mini;
    struct buffer by_name[2]; /* as they stand, and demangled */
    bool has_by_name[2];
};

const struct name_table *usp_tables_get(struct tables *tables, enum table_kind kind);

/* From the first table before `end` that knows the address, or NULL. */
const struct named_range *usp_tables_find(struct tables *tables, uint64_t address,
                                          enum table_kind end);

/* The function that has `name` as any of its aliases, mangled or not. One thread at a time. */
const struct named_range *usp_tables_find_by_name(struct tables *tables, const char *name);

void usp_tables_free(struct tables *tables);

/* Adds the code that no symbol marks: PLT stubs, and the bodies of the vDSO's functions. */
void usp_add_stub_names(struct tables *tables, struct name_table *table);
