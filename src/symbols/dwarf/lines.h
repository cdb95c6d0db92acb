/* A unit's line table, DWARF 2 to 5.
 *
 * This one part is not left to libdw, which sorts the rows of all sequences together. The rows of a
 * function that the linker dropped, which count up from address 0, then mingle with those of real
 * code and can't be told from them.
 */
#pragma once

#include "symbols/dwarf/sections.h"
#include "symbols/dwarf/unit_index.h"

struct line_table {
    struct unit_builder *builder;
    const char *compile_directory; /* may be NULL */
    struct buffer directories, files;
    struct bytes operand_counts; /* of each standard opcode */
    struct bytes program;
    uint8_t version, instruction_size, line_range, opcode_base;
    int8_t line_base;
};

/* Reads the header of the table at `offset`. Set the first two fields and zero the rest. Free it
 * even if this fails. */
bool usp_lines_open(struct line_table *table, const struct dwarf_sections *sections,
                    uint64_t offset);
void usp_lines_free(struct line_table *table);

/* The whole path of a file, as one of the builder's strings. */
uint32_t usp_lines_file(struct line_table *table, uint64_t number);

/* Runs the program into the builder's rows. If it is damaged, keeps the sequences that are whole
 * and returns false. */
bool usp_lines_run(struct line_table *table);
