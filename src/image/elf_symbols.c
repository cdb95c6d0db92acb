/* ELF symbol tables, and the dynamic segment that leads to one when section headers are gone. */
#include "image/elf.h"

bool usp_elf_dynamic(const struct elf *elf, int64_t tag, uint64_t *value)
{
    Elf64_Phdr segment;
    if (!usp_elf_find_segment(elf, PT_DYNAMIC, &segment))
        return false;
    struct bytes entries = usp_elf_segment_bytes(elf, &segment);
    Elf64_Dyn entry;
    for (size_t at = 0; bytes_copy(entries, at, &entry, sizeof entry) && entry.d_tag != DT_NULL;
         at += sizeof entry) {
        if (entry.d_tag == tag) {
            *value = entry.d_un.d_val;
            return true;
        }
    }
    return false;
}

static struct bytes dynamic_table(const struct elf *elf, int64_t tag)
{
    uint64_t address;
    if (!usp_elf_dynamic(elf, tag, &address))
        return (struct bytes){0};
    /* glibc adds the bias to these entries in place, where it can write them. musl does not. */
    struct bytes relocated = usp_elf_bytes_at(elf, address - elf->bias);
    return relocated.data ? relocated : usp_elf_bytes_at(elf, address);
}

/* The GNU hash table holds no count: the last symbol ends the chain that starts highest. */
static uint64_t count_from_gnu_hash(struct bytes table)
{
    struct reader reader = reader_over(table);
    uint64_t bucket_count = read_unsigned(&reader, 4);
    uint64_t first_hashed = read_unsigned(&reader, 4);
    uint64_t bloom_words = read_unsigned(&reader, 4);
    read_bytes(&reader, 4 + 8 * bloom_words);

    uint64_t last = 0;
    for (uint64_t i = 0; i < bucket_count && !reader.failed; i++) {
        uint64_t chain_start = read_unsigned(&reader, 4);
        last = chain_start > last ? chain_start : last;
    }
    if (last < first_hashed)
        return first_hashed;
    read_bytes(&reader, 4 * (last - first_hashed));
    while (!(read_unsigned(&reader, 4) & 1) && !reader.failed)
        last++;
    return reader.failed ? 0 : last + 1;
}

static struct elf_symbols symbols_from_dynamic(const struct elf *elf)
{
    uint32_t listed;
    uint64_t count = bytes_copy(dynamic_table(elf, DT_HASH), 4, &listed, sizeof listed)
                         ? listed
                         : count_from_gnu_hash(dynamic_table(elf, DT_GNU_HASH));
    uint64_t names_size = 0;
    usp_elf_dynamic(elf, DT_STRSZ, &names_size);
    return (struct elf_symbols){
        .entries = bytes_slice(dynamic_table(elf, DT_SYMTAB), 0, count * sizeof(Elf64_Sym)),
        .names = bytes_slice(dynamic_table(elf, DT_STRTAB), 0, names_size),
    };
}

static struct elf_symbols symbols_from_sections(const struct elf *elf, uint32_t type)
{
    Elf64_Shdr table, names;
    for (size_t i = 0; usp_elf_section(elf, i, &table); i++)
        if (table.sh_type == type && usp_elf_section(elf, table.sh_link, &names))
            return (struct elf_symbols){usp_elf_section_bytes(elf, &table),
                                        usp_elf_section_bytes(elf, &names)};
    return (struct elf_symbols){0};
}

struct elf_symbols usp_elf_symbols(const struct elf *elf, uint32_t type)
{
    struct elf_symbols symbols = symbols_from_sections(elf, type);
    if (!symbols.entries.size && type == SHT_DYNSYM)
        symbols = symbols_from_dynamic(elf);
    /* With a NUL at the end, every offset inside starts a string. */
    while (symbols.names.size && symbols.names.data[symbols.names.size - 1])
        symbols.names.size--;
    return symbols;
}
