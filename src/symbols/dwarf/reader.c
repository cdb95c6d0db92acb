/* Brings the sections into memory, and gives each worker a libdw of its own over them. */
#include "symbols/dwarf/reader.h"

#include <dwarf.h>
#include <inttypes.h>

enum {
    /* libdw frees nothing until it is closed, so a worker starts afresh after this much. */
    BYTES_PER_LIBDW = 32 << 20,
    /* Less than this decompresses in the time that it takes to start a thread. */
    BYTES_WORTH_THREADS = 256 << 10,
};

static void read_section(void *context, size_t job, unsigned worker)
{
    (void)worker;
    struct dwarf_reader *reader = context;
    size_t which = job % 2, kind = job / 2;
    const struct elf_file *file = reader->files[which];
    struct section *section = &reader->sections[which].of[kind];
    const char *name = usp_dwarf_section_name(kind, false);
    section->bytes = usp_cache_get(reader->cache, SLOT_SECTIONS + which * DEBUG_SECTIONS + kind);
    if (!section->bytes.size && !usp_section_read(&file->elf, name, section)) {
        usp_problem(reader->origin->search->problem, file->path, "%s is damaged or cut short",
                    name);
        reader->damaged = true;
    }
}

static struct code_bounds find_code(const struct elf *elf)
{
    struct code_bounds code = {UINT64_MAX, 0};
    Elf64_Shdr section;
    for (size_t i = 0; usp_elf_section(elf, i, &section); i++) {
        if (!(section.sh_flags & SHF_EXECINSTR) || !section.sh_size)
            continue;
        if (section.sh_addr < code.start)
            code.start = section.sh_addr;
        if (section.sh_addr + section.sh_size > code.end)
            code.end = section.sh_addr + section.sh_size;
    }
    return code;
}

struct dwarf_reader *usp_reader_open(const struct dwarf_origin *origin,
                                     const struct elf_file *supplement, const struct cache *cache)
{
    struct dwarf_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    const struct elf *elf = &origin->file->elf;
    reader->origin = origin;
    reader->files[0] = origin->file;
    reader->files[1] = supplement;
    reader->cache = cache;
    reader->code = find_code(elf);
    reader->split = (struct split_sources){.search = origin->search,
                                           .binary_path = origin->binary_path,
                                           .skeletons = &reader->sections[0]};
    Elf64_Shdr info;
    bool is_slow = usp_section_find(elf, ".debug_info", &info) &&
                   usp_section_is_compressed(elf, &info) && info.sh_size > BYTES_WORTH_THREADS;
    usp_parallel(2 * DEBUG_SECTIONS, is_slow ? origin->workers : 1, read_section, reader);
    usp_split_open_package(&reader->split);
    return reader;
}

static void close_worker(struct dwarf_worker *worker)
{
    usp_libdw_close(&worker->libdw[0]);
    usp_libdw_close(&worker->libdw[1]);
    worker->bytes_read = 0;
}

void usp_reader_close(struct dwarf_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < MAX_WORKERS; i++)
        close_worker(&reader->workers[i]);
    usp_split_file_close(&reader->split.package);
    usp_dwarf_sections_free(&reader->sections[0]);
    usp_dwarf_sections_free(&reader->sections[1]);
    free(reader);
}

void usp_reader_save_sections(const struct dwarf_reader *reader, uint32_t slot_count)
{
    struct cache_block blocks[2 * DEBUG_SECTIONS];
    size_t count = 0, size = 0;
    for (size_t i = 0; i < 2 * DEBUG_SECTIONS; i++) {
        const struct section *section =
            &reader->sections[i / DEBUG_SECTIONS].of[i % DEBUG_SECTIONS];
        if (section->owned) {
            blocks[count++] = (struct cache_block){SLOT_SECTIONS + i, section->bytes};
            size += section->bytes.size;
        }
    }
    /* Indexes save more time for their size, so leave room for them: a third as much again. */
    if (size <= reader->cache->limit / 4 * 3)
        usp_cache_put(reader->cache, slot_count, blocks, count);
}

static Dwarf *dwarf_for(struct dwarf_reader *reader, unsigned number, uint64_t bytes_to_read)
{
    struct dwarf_worker *worker = &reader->workers[number];
    if (worker->bytes_read > BYTES_PER_LIBDW || !worker->libdw[0].dwarf) {
        close_worker(worker);
        struct dwarf_sections supplement = reader->sections[1];
        /* libdw refuses a file with only strings, which dwz may write, unless it has lines too. */
        supplement.of[DEBUG_LINE] = supplement.of[DEBUG_STR];
        if (usp_libdw_open(&worker->libdw[0], &reader->sections[0], false) &&
            usp_libdw_open(&worker->libdw[1], &supplement, false))
            dwarf_setalt(worker->libdw[0].dwarf, worker->libdw[1].dwarf);
    }
    worker->bytes_read += bytes_to_read;
    return worker->libdw[0].dwarf;
}

bool usp_reader_directory(struct dwarf_reader *reader, struct buffer *block)
{
    Dwarf *dwarf = dwarf_for(reader, 0, 0);
    if (dwarf && usp_directory_build(dwarf, &reader->sections[0], reader->code, block))
        return !reader->damaged;
    usp_problem(reader->origin->search->problem, reader->origin->file->path,
                "its list of DWARF units is damaged");
    return false;
}

static bool read_lines(struct dwarf_reader *reader, Dwarf_Die *unit, struct line_table *lines)
{
    if (!dwarf_hasattr(unit, DW_AT_stmt_list))
        return true;
    lines->compile_directory = usp_die_string(unit, DW_AT_comp_dir);
    return usp_lines_open(lines, &reader->sections[0],
                          usp_die_number(unit, DW_AT_stmt_list, UINT64_MAX)) &&
           usp_lines_run(lines);
}

static bool read_scopes(struct dwarf_reader *reader, Dwarf_Die *unit, struct line_table *lines)
{
    const struct dwarf_origin *origin = reader->origin;
    struct scope_sources sources = {lines, NULL, origin->tables, origin->symtab};
    const char *split_name = usp_split_name(unit);
    if (!split_name)
        return usp_scopes_read(unit, &sources);

    struct split_unit split = {0};
    bool is_whole = usp_split_unit_open(&split, &reader->split, unit);
    if (is_whole) {
        sources.split = &split.ranges;
        is_whole = usp_scopes_read(&split.die, &sources);
    } else {
        usp_problem(origin->search->problem, origin->binary_path,
                    "inlined calls are in %s, which is missing or from another build", split_name);
        usp_scopes_read(unit, &sources); /* clang can leave a summary in the skeleton */
    }
    usp_split_unit_close(&split);
    return is_whole;
}

struct unit_index *usp_reader_unit(struct dwarf_reader *reader, unsigned worker,
                                   const struct unit_entry *unit, bool *is_whole)
{
    struct unit_builder builder = {.code = reader->code};
    struct line_table lines = {.builder = &builder};
    Dwarf_Die die;
    *is_whole = dwarf_offdie(dwarf_for(reader, worker, unit->size), unit->die_offset, &die);
    if (*is_whole) {
        *is_whole &= read_lines(reader, &die, &lines);
        *is_whole &= read_scopes(reader, &die, &lines);
    }
    usp_lines_free(&lines);
    if (!*is_whole)
        usp_problem(reader->origin->search->problem, reader->origin->file->path,
                    "the DWARF unit at 0x%" PRIx64 " is damaged", unit->die_offset);
    *is_whole &= !reader->damaged;
    return usp_unit_builder_finish(&builder);
}
