/* The header of a line table: its parameters, directories and files. */
#include <dwarf.h>

#include "symbols/dwarf/lines.h"

/* A directory or a file. */
struct entry {
    const char *name;
    uint64_t directory;
    uint32_t path; /* among the builder's strings, once it has been asked for */
};

struct header_reader {
    struct reader in;
    size_t offset_size;
    const struct dwarf_sections *sections;
};

static const char *read_string(struct reader *in)
{
    const char *text = bytes_string((struct bytes){in->next, in->left}, 0);
    read_bytes(in, text ? strlen(text) + 1 : SIZE_MAX);
    return text ? text : "";
}

/* Any form that a vendor's field may have. Each takes at least a byte, so the input bounds the
 * work. */
static uint64_t read_form(struct header_reader *header, uint64_t form, const char **text)
{
    struct reader *in = &header->in;
    switch (form) {
    case DW_FORM_string:
        *text = read_string(in);
        return 0;
    case DW_FORM_strp:
    case DW_FORM_line_strp:
        *text = bytes_string(
            header->sections->of[form == DW_FORM_strp ? DEBUG_STR : DEBUG_LINE_STR].bytes,
            read_unsigned(in, header->offset_size));
        return 0;
    case DW_FORM_sec_offset:
    case DW_FORM_strp_sup:
        return read_unsigned(in, header->offset_size);
    case DW_FORM_udata:
    case DW_FORM_sdata:
    case DW_FORM_strx:
        return read_uleb128(in);
    case DW_FORM_data1:
    case DW_FORM_flag:
        return read_unsigned(in, 1);
    case DW_FORM_data2:
        return read_unsigned(in, 2);
    case DW_FORM_data4:
        return read_unsigned(in, 4);
    case DW_FORM_data8:
        return read_unsigned(in, 8);
    case DW_FORM_data16:
        return read_bytes(in, 16).size;
    case DW_FORM_strx1 ... DW_FORM_strx4:
        return read_unsigned(in, form - DW_FORM_strx1 + 1);
    case DW_FORM_block1:
        return read_bytes(in, read_unsigned(in, 1)).size;
    case DW_FORM_block2:
        return read_bytes(in, read_unsigned(in, 2)).size;
    case DW_FORM_block4:
        return read_bytes(in, read_unsigned(in, 4)).size;
    case DW_FORM_block:
        return read_bytes(in, read_uleb128(in)).size;
    default:
        reader_fail(in);
        return 0;
    }
}

/* DWARF 5: a list of fields, then entries that each have those fields. */
static void read_described_entries(struct header_reader *header, struct buffer *entries)
{
    struct {
        uint64_t content, form;
    } fields[UINT8_MAX];
    uint8_t field_count = read_u8(&header->in);
    for (size_t i = 0; i < field_count; i++) {
        fields[i].content = read_uleb128(&header->in);
        fields[i].form = read_uleb128(&header->in);
    }
    for (uint64_t left = read_uleb128(&header->in); left && field_count && !header->in.failed;
         left--) {
        struct entry entry = {0};
        for (size_t i = 0; i < field_count; i++) {
            const char *text = NULL;
            uint64_t number = read_form(header, fields[i].form, &text);
            if (fields[i].content == DW_LNCT_path)
                entry.name = text;
            else if (fields[i].content == DW_LNCT_directory_index)
                entry.directory = number;
        }
        buffer_append(entries, &entry, sizeof entry);
    }
}

/* Before DWARF 5, both lists count from 1, and directory 0 is the unit's. */
static void read_plain_entries(struct reader *in, struct line_table *table)
{
    struct entry entry = {.name = table->compile_directory};
    do
        buffer_append(&table->directories, &entry, sizeof entry);
    while (*(entry.name = read_string(in)));

    buffer_append(&table->files, &(struct entry){0}, sizeof entry);
    while (*(entry.name = read_string(in))) {
        entry.directory = read_uleb128(in);
        read_uleb128(in); /* its time */
        read_uleb128(in); /* its size */
        buffer_append(&table->files, &entry, sizeof entry);
    }
}

bool usp_lines_open(struct line_table *table, const struct dwarf_sections *sections,
                    uint64_t offset)
{
    struct reader section = reader_over(bytes_from(sections->of[DEBUG_LINE].bytes, offset));
    size_t offset_size;
    struct reader unit = read_record(&section, &offset_size);
    uint64_t version = read_unsigned(&unit, 2);
    if (version < 2 || version > 5)
        return false;
    table->version = version;
    read_bytes(&unit, version == 5 ? 2 : 0); /* the sizes of an address and a segment */

    struct header_reader header = {
        reader_over(read_bytes(&unit, read_unsigned(&unit, offset_size))), offset_size, sections};
    struct reader *in = &header.in;
    table->program = read_bytes(&unit, unit.left);
    table->instruction_size = read_u8(in);
    read_bytes(in, version >= 4 ? 2 : 1); /* operations per instruction, and the default is_stmt */
    table->line_base = (int8_t)read_u8(in);
    table->line_range = read_u8(in);
    table->opcode_base = read_u8(in);
    table->operand_counts = read_bytes(in, table->opcode_base - 1);
    if (version == 5) {
        read_described_entries(&header, &table->directories);
        read_described_entries(&header, &table->files);
    } else {
        read_plain_entries(in, table);
    }
    return !in->failed && table->line_range && !table->directories.failed && !table->files.failed;
}

void usp_lines_free(struct line_table *table)
{
    buffer_free(&table->directories);
    buffer_free(&table->files);
}

static const char *directory_name(const struct line_table *table, uint64_t number)
{
    const struct entry *directories = table->directories.data;
    return number < BUFFER_COUNT(table->directories, *directories) ? directories[number].name
                                                                   : NULL;
}

uint32_t usp_lines_file(struct line_table *table, uint64_t number)
{
    if (number >= BUFFER_COUNT(table->files, struct entry))
        return 0;
    struct entry *file = (struct entry *)table->files.data + number;
    if (file->path || !file->name)
        return file->path;

    const char *parts[] = {file->directory ? directory_name(table, 0) : NULL,
                           directory_name(table, file->directory), file->name};
    size_t first = 2;
    while (first && !(parts[first] && parts[first][0] == '/'))
        first--;
    struct buffer *strings = &table->builder->strings;
    file->path = usp_unit_builder_begin_string(table->builder);
    for (size_t i = first; i < 2; i++) {
        size_t length = parts[i] ? strlen(parts[i]) : 0;
        buffer_append(strings, parts[i], length);
        buffer_append(strings, "/", length && parts[i][length - 1] != '/');
    }
    buffer_append(strings, file->name, strlen(file->name) + 1);
    return file->path;
}
