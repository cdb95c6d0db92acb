/* Which symbol tables a binary has, and the order in which they are asked. */
#include "symbols/tables.h"

#include "image/names.h"
#include "symbols/demangle.h"

static const struct elf *elf_of(const struct tables *tables, enum table_kind kind)
{
    if (kind == TABLE_DEBUG_SYMTAB)
        return &tables->debug_file->elf;
    return kind == TABLE_MINI_DEBUG_INFO ? &tables->mini : &tables->binary->elf;
}

static uint32_t type_of(enum table_kind kind)
{
    return kind == TABLE_DYNSYM ? SHT_DYNSYM : SHT_SYMTAB;
}

static void unpack_mini_debug_info(struct tables *tables)
{
    if (!usp_section_read_mini_debug_info(&tables->binary->elf, &tables->mini_bytes) ||
        (tables->mini_bytes.owned && usp_elf_open(&tables->mini, tables->mini_bytes.bytes)))
        usp_problem(tables->problem, tables->binary->path, ".gnu_debugdata is damaged");
}

const struct name_table *usp_tables_get(struct tables *tables, enum table_kind kind)
{
    struct name_table *table = &tables->of[kind];
    if (tables->built[kind])
        return table;
    pthread_mutex_lock(&tables->locks[kind]);
    if (!tables->built[kind]) {
        if (kind == TABLE_MINI_DEBUG_INFO)
            unpack_mini_debug_info(tables);
        if (kind == TABLE_STUBS)
            usp_add_stub_names(tables, table);
        else
            usp_name_table_add_symbols(table, elf_of(tables, kind), type_of(kind));
        usp_name_table_finish(table);
        tables->built[kind] = true;
    }
    pthread_mutex_unlock(&tables->locks[kind]);
    return table;
}

const struct named_range *usp_tables_find(struct tables *tables, uint64_t address,
                                          enum table_kind end)
{
    const struct named_range *range = NULL;
    for (enum table_kind kind = 0; !range && kind < end; kind++)
        range = usp_name_table_find(usp_tables_get(tables, kind), address);
    return range;
}

/* Whether `text` is `name`, but for a version or a list of parameters. */
static bool is_called(const char *text, const char *name)
{
    size_t length = strlen(name);
    return text && strncmp(text, name, length) == 0 && strchr("@(", text[length]);
}

static const struct named_range *find_in_table(struct tables *tables, enum table_kind kind,
                                               const char *name, bool demangle)
{
    const struct name_table *table = usp_tables_get(tables, kind);
    struct elf_symbols symbols = usp_elf_symbols(elf_of(tables, kind), type_of(kind));
    Elf64_Sym symbol;
    const char *text;
    for (size_t i = 0; (text = usp_elf_symbol(&symbols, i, &symbol)); i++) {
        if (!usp_elf_symbol_is_code(elf_of(tables, kind), &symbol, text))
            continue;
        char *plain = demangle && !strstr(text, ".cold") ? usp_demangle(text) : NULL;
        bool matches = is_called(demangle ? plain : text, name);
        free(plain);
        if (matches)
            return usp_name_table_find(table, symbol.st_value);
    }
    return NULL;
}

const struct named_range *usp_tables_find_by_name(struct tables *tables, const char *name)
{
    const struct named_range *range = NULL;
    for (int demangle = 0; demangle < 2; demangle++)
        for (enum table_kind kind = 0; !range && kind < TABLE_STUBS; kind++)
            range = find_in_table(tables, kind, name, demangle);
    return range;
}

void usp_tables_free(struct tables *tables)
{
    for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++)
        usp_name_table_free(&tables->of[kind]);
    free(tables->mini_bytes.owned);
}
