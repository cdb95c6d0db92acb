/* A symbol table, sorted for many look-ups. It follows the rules in image/names.h. */
#pragma once

#include "image/elf.h"
#include "symbols/buffer.h"

struct named_range {
    uint64_t start, end;
    const char *name;
    bool owns_name;
};

/* Zeroed, it is empty. Add ranges, then finish it. */
struct name_table {
    struct buffer ranges; /* struct named_range */
    struct buffer edges;  /* struct edge, into `ranges` */
};

/* Adds one range for each function of the table of type SHT_SYMTAB or SHT_DYNSYM. Unless `only` is
 * NULL, adds just those that decide the name of that address. */
void usp_name_table_add_symbols(struct name_table *table, const struct elf *elf, uint32_t type,
                                const uint64_t *only);

void usp_name_table_add(struct name_table *table, struct named_range range);
void usp_name_table_finish(struct name_table *table);

const struct named_range *usp_name_table_find(const struct name_table *table, uint64_t address);

void usp_name_table_free(struct name_table *table);
