/* Asks each runtime that has a table. */
#include "runtimes/table.h"

#define TABLE(name) struct runtime_table *usp_##name##_table_open(const struct elf *elf);
#include "runtimes/registry.h"

struct runtime_table *usp_runtime_table_open(const struct elf *elf)
{
    if (elf->is_32_bit)
        return NULL;
    struct runtime_table *table = NULL;
#define TABLE(name) table = table ? table : usp_##name##_table_open(elf);
#include "runtimes/registry.h"
    return table;
}
