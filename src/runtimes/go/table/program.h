/* A Go program's function table (pclntab), which stripping leaves in place: its names, lines and
 * inlined calls. rules.h takes unwind rules from the same table.
 *
 * 1. Everything is a view of the ELF bytes, which must outlive it. Nothing allocates.
 * 2. Addresses are link-time ones.
 */
#pragma once

#include "image/elf.h"

struct go_program {
    uint64_t text_start, text_end; /* the code that the table describes */
    struct bytes text;
    struct bytes functions; /* the sorted index, and the records that it points to */
    struct bytes names, unit_files, files, pc_values, function_data;
    uint32_t function_count;
    uint16_t machine;
    uint8_t pc_quantum;
    bool has_start_lines; /* Go 1.20 added a field to two records */
};

/* False unless the file was built by Go 1.18 or later. Cheap for any other file. */
bool usp_go_open(struct go_program *go, const struct elf *elf);

struct go_frame {
    const char *function, *file; /* the file is "" if unknown */
    uint32_t line, start_line;   /* the start is 0 before Go 1.20 */
};

/* The calls at `address`, innermost first; all but the last are inlined. Returns how many it
 * stored: none outside Go code. `start` gets the first address of the last one. */
size_t usp_go_frames(const struct go_program *go, uint64_t address, struct go_frame *frames,
                     size_t capacity, uint64_t *start);
