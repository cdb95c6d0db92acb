/* Reads a binary's DWARF into a directory and unit indexes. */
#pragma once

#include "symbols/cache/cache.h"
#include "symbols/dwarf/directory.h"
#include "symbols/dwarf/split.h"
#include "symbols/parallel.h"

/* Where the DWARF is. All of it outlives the reader. */
struct dwarf_origin {
    const struct elf_file *file;
    const char *binary_path;
    const struct search *search;
    struct tables *tables;
    enum table_kind symtab; /* that of `file` */
    size_t workers;
    bool use_cache;
};

/* The cache keeps sections that were compressed, so that no later run pays for that again. Those
 * of the file come first, then those of its supplement. */
enum { SLOT_DIRECTORY, SLOT_SECTIONS, SLOT_UNITS = SLOT_SECTIONS + 2 * DEBUG_SECTIONS };

struct dwarf_reader {
    const struct dwarf_origin *origin;
    const struct elf_file *files[2]; /* the file and its supplement, which may be closed */
    const struct cache *cache;
    struct dwarf_sections sections[2];
    struct split_sources split;
    struct code_bounds code;
    atomic_bool damaged; /* a section could not be read */
    struct dwarf_worker {
        struct libdw libdw[2];
        uint64_t bytes_read;
    } workers[MAX_WORKERS];
};

/* Decompresses the sections, or finds them in the cache. NULL if memory ran out. */
struct dwarf_reader *usp_reader_open(const struct dwarf_origin *origin,
                                     const struct elf_file *supplement, const struct cache *cache);
void usp_reader_close(struct dwarf_reader *reader);

/* Adds the sections that had to be decompressed to the cache. */
void usp_reader_save_sections(const struct dwarf_reader *reader, uint32_t slot_count);

/* These report any problem, and keep what could be read. Only what is whole may be cached, so that
 * a later run repeats the message, or finds a file that was missing. */
bool usp_reader_directory(struct dwarf_reader *reader, struct buffer *block);
struct unit_index *usp_reader_unit(struct dwarf_reader *reader, unsigned worker,
                                   const struct unit_entry *unit, bool *is_whole);
