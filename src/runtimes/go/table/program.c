/* Finds a Go program's function table, and the runtime's record of its module.
 *
 * The table's offsets count from two addresses that only that record (runtime.moduledata) holds in
 * every version: the start of the text and of the function data. No symbol is needed to find it,
 * since it starts with the table's address.
 */
#include "runtimes/go/table/program.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1

struct table_header {
    uint32_t magic;
    uint8_t zero[2], pc_quantum, pointer_size;
    uint64_t function_count, file_count, unused;
    uint64_t names, unit_files, files, pc_values, functions; /* offsets from the header */
};

/* Words of the module record. Those past the text have moved between versions. */
enum {
    MODULE_TABLE = 0,
    MODULE_NAMES = 1,
    MODULE_MAX_PC = 21,
    MODULE_TEXT = 22,
    MODULE_EARLIEST_TEXT_MAP = 39,
    MODULE_WORDS = 52,
};

static struct bytes relocations(const struct elf *elf)
{
    uint64_t address, size;
    if (!usp_elf_dynamic(elf, DT_RELA, &address) || !usp_elf_dynamic(elf, DT_RELASZ, &size))
        return (struct bytes){0};
    return bytes_slice(usp_elf_bytes_at(elf, address), 0, size);
}

/* Takes the next relocation that only adds the load bias. */
static bool next_relative(struct reader *reader, Elf64_Rela *relocation)
{
    while (bytes_copy(read_bytes(reader, sizeof *relocation), 0, relocation, sizeof *relocation)) {
        uint32_t type = ELF64_R_TYPE(relocation->r_info);
        if (type == R_X86_64_RELATIVE || type == R_AARCH64_RELATIVE)
            return true;
    }
    return false;
}

/* Some linkers leave the pointers of a PIE zero in the file, for the loader to fill in. */
static bool read_module(const struct elf *elf, uint64_t address, uint64_t *module)
{
    const size_t size = MODULE_WORDS * sizeof *module;
    if (!bytes_copy(usp_elf_bytes_at(elf, address), 0, module, size))
        return false;
    struct reader reader = reader_over(relocations(elf));
    for (Elf64_Rela relocation; next_relative(&reader, &relocation);)
        if (relocation.r_offset - address < size)
            module[(relocation.r_offset - address) / sizeof *module] = relocation.r_addend;
    return true;
}

static bool find_module(const struct elf *elf, uint64_t table, uint64_t names, uint64_t *module)
{
    const uint64_t start[] = {[MODULE_TABLE] = table, [MODULE_NAMES] = names};
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W))
            continue;
        struct bytes data = usp_elf_segment_bytes(elf, &segment);
        const uint8_t *found = data.data ? memmem(data.data, data.size, start, sizeof start) : NULL;
        if (found)
            return read_module(elf, segment.p_vaddr + (found - data.data), module);
    }
    struct reader reader = reader_over(relocations(elf));
    for (Elf64_Rela relocation; next_relative(&reader, &relocation);)
        if ((uint64_t)relocation.r_addend == names)
            return read_module(elf, relocation.r_offset - MODULE_NAMES * sizeof *module, module) &&
                   module[MODULE_TABLE] == table;
    return false;
}

/* The function data's address is the last word before the map of text sections, a full slice. Since
 * Go 1.26 that data lies inside the table, and the table's end comes between the two. */
static uint64_t function_data_address(const uint64_t *module)
{
    for (size_t i = MODULE_EARLIEST_TEXT_MAP; i + 2 < MODULE_WORDS; i++) {
        if (!module[i + 1] || module[i + 1] != module[i + 2] || module[i + 1] > UINT8_MAX)
            continue;
        bool is_inside = module[MODULE_TABLE] < module[i - 2] && module[i - 2] < module[i - 1];
        return module[is_inside ? i - 2 : i - 1];
    }
    return 0;
}

static bool read_header(struct bytes table, struct table_header *header)
{
    return bytes_copy(table, 0, header, sizeof *header) &&
           (header->magic == MAGIC_1_18 || header->magic == MAGIC_1_20) && !header->zero[0] &&
           !header->zero[1] && header->pc_quantum && header->pointer_size == sizeof(uint64_t) &&
           header->function_count < table.size / sizeof(uint64_t);
}

static bool open_table(struct go_program *go, const struct elf *elf, uint64_t address)
{
    struct bytes table = usp_elf_bytes_at(elf, address);
    struct table_header header;
    uint64_t module[MODULE_WORDS];
    if (!read_header(table, &header) || !find_module(elf, address, address + header.names, module))
        return false;

    uint64_t start = module[MODULE_TEXT], end = module[MODULE_MAX_PC];
    uint64_t function_data = function_data_address(module);
    *go = (struct go_program){
        .text_start = start,
        .text_end = end,
        .text = bytes_slice(usp_elf_bytes_at(elf, start), 0, end - start),
        .functions = bytes_from(table, header.functions),
        .names = bytes_from(table, header.names),
        .unit_files = bytes_from(table, header.unit_files),
        .files = bytes_from(table, header.files),
        .pc_values = bytes_from(table, header.pc_values),
        .function_data = function_data ? usp_elf_bytes_at(elf, function_data) : (struct bytes){0},
        .function_count = header.function_count,
        .machine = elf->machine,
        .pc_quantum = header.pc_quantum,
        .has_start_lines = header.magic == MAGIC_1_20,
    };
    /* The sizes differ if the linker has moved parts of the text apart, and offsets are no good. */
    uint32_t text_size;
    return go->text.data &&
           bytes_copy(go->functions, header.function_count * sizeof(uint64_t), &text_size,
                      sizeof text_size) &&
           text_size == go->text.size;
}

static bool is_built_by_go(const struct elf *elf)
{
    Elf64_Shdr section;
    if (usp_elf_find_section(elf, ".go.buildinfo", &section))
        return true;
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++) {
        if (segment.p_type != PT_NOTE)
            continue;
        struct reader notes = reader_over(usp_elf_segment_bytes(elf, &segment));
        for (struct elf_note note; usp_elf_next_note(&notes, segment.p_align, &note);)
            if (strcmp(note.owner, "Go") == 0)
                return true;
    }
    return false;
}

/* An external linker merges the table into a section of other data, at a multiple of 8. */
static bool search_for_table(struct go_program *go, const struct elf *elf)
{
    enum { MAX_ATTEMPTS = 16 };
    unsigned attempts = 0;
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD)
            continue;
        struct bytes data = usp_elf_segment_bytes(elf, &segment);
        for (uint64_t offset = -segment.p_vaddr % 8; offset < data.size; offset += 8) {
            struct table_header header;
            if ((data.data[offset] | 1) != (uint8_t)MAGIC_1_20 ||
                !read_header(bytes_from(data, offset), &header))
                continue;
            if (open_table(go, elf, segment.p_vaddr + offset))
                return true;
            if (++attempts == MAX_ATTEMPTS)
                return false;
        }
    }
    return false;
}

bool usp_go_open(struct go_program *go, const struct elf *elf)
{
    Elf64_Shdr section;
    if (usp_elf_find_section(elf, ".gopclntab", &section) ||
        usp_elf_find_section(elf, ".data.rel.ro.gopclntab", &section))
        return open_table(go, elf, section.sh_addr);
    return is_built_by_go(elf) && search_for_table(go, elf);
}
