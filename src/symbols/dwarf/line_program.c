/* The line number state machine. Of several rows at one address, the last holds. */
#include <dwarf.h>

#include "symbols/dwarf/lines.h"

struct registers {
    uint64_t address, file, line, column, discriminator;
};

/* The rows of a stretch of code. The last of them marks its end. */
struct sequence {
    uint64_t start, end;
    size_t offset, size; /* in bytes of rows */
};

struct machine {
    struct line_table *table;
    struct registers now;
    struct buffer rows, sequences;
    size_t sequence_offset; /* where the rows of the open sequence start */
    bool is_dropped;        /* the open sequence is of code that is not in the binary */
    uint64_t known_file;    /* the last file asked for, and its path */
    uint32_t known_path;
};

static const struct registers initial_registers = {.file = 1, .line = 1};

static void add_row(struct machine *machine, struct line_row row)
{
    struct buffer *rows = &machine->rows;
    if (rows->size == machine->sequence_offset) {
        machine->is_dropped |= !is_live_code(machine->table->builder->code, row.address);
        if (machine->is_dropped)
            return;
    } else {
        struct line_row *last = (struct line_row *)((char *)rows->data + rows->size) - 1;
        if (row.address <= last->address) {
            row.address = last->address;
            *last = row;
            return;
        }
    }
    buffer_append(rows, &row, sizeof row);
}

static void emit(struct machine *machine)
{
    struct registers *now = &machine->now;
    if (now->file != machine->known_file) {
        machine->known_file = now->file;
        machine->known_path = usp_lines_file(machine->table, now->file);
    }
    add_row(machine,
            (struct line_row){now->address, machine->known_path, now->line,
                              narrow_or_zero(now->column), narrow_or_zero(now->discriminator)});
    now->discriminator = 0;
}

static void end_sequence(struct machine *machine)
{
    add_row(machine, (struct line_row){.address = machine->now.address});
    size_t offset = machine->sequence_offset, size = machine->rows.size - offset;
    if (size > sizeof(struct line_row)) {
        const struct line_row *rows = (struct line_row *)((char *)machine->rows.data + offset);
        struct sequence sequence = {rows[0].address, rows[size / sizeof *rows - 1].address, offset,
                                    size};
        buffer_append(&machine->sequences, &sequence, sizeof sequence);
    }
    machine->sequence_offset = machine->rows.size;
    machine->is_dropped = false;
    machine->now = initial_registers;
}

static void run_extended(struct machine *machine, struct reader operands)
{
    uint8_t opcode = read_u8(&operands);
    if (opcode == DW_LNE_end_sequence)
        end_sequence(machine);
    else if (opcode == DW_LNE_set_address && operands.left <= 8)
        machine->now.address = read_unsigned(&operands, operands.left);
    else if (opcode == DW_LNE_set_discriminator)
        machine->now.discriminator = read_uleb128(&operands);
}

static void run_standard(struct machine *machine, uint8_t opcode, struct reader *in)
{
    const struct line_table *table = machine->table;
    struct registers *now = &machine->now;
    switch (opcode) {
    case 0:
        run_extended(machine, reader_over(read_bytes(in, read_uleb128(in))));
        break;
    case DW_LNS_copy:
        emit(machine);
        break;
    case DW_LNS_advance_pc:
        now->address += read_uleb128(in) * table->instruction_size;
        break;
    case DW_LNS_advance_line:
        now->line += read_sleb128(in);
        break;
    case DW_LNS_set_file:
        now->file = read_uleb128(in);
        break;
    case DW_LNS_set_column:
        now->column = read_uleb128(in);
        break;
    case DW_LNS_const_add_pc:
        now->address += (255 - table->opcode_base) / table->line_range * table->instruction_size;
        break;
    case DW_LNS_fixed_advance_pc:
        now->address += read_unsigned(in, 2);
        break;
    default:
        for (uint8_t left = table->operand_counts.data[opcode - 1]; left; left--)
            read_uleb128(in);
    }
}

static int by_start_then_order(const void *left, const void *right)
{
    const struct sequence *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return a->offset < b->offset ? -1 : 1;
}

/* Sequences overlap where the linker folded equal functions. It keeps the first, and so do we. */
static void join_sequences(struct machine *machine, struct buffer *rows)
{
    struct sequence *sequences = machine->sequences.data;
    size_t count = BUFFER_COUNT(machine->sequences, *sequences);
    if (count)
        qsort(sequences, count, sizeof *sequences, by_start_then_order);
    rows->failed |= machine->rows.failed || machine->sequences.failed;
    buffer_reserve(rows, machine->rows.size);
    uint64_t covered_to = 0;
    for (size_t i = 0; i < count; i++) {
        if (sequences[i].start < covered_to)
            continue;
        buffer_append(rows, (char *)machine->rows.data + sequences[i].offset, sequences[i].size);
        covered_to = sequences[i].end;
    }
}

bool usp_lines_run(struct line_table *table)
{
    struct machine machine = {.table = table, .now = initial_registers, .known_file = UINT64_MAX};
    struct reader in = reader_over(table->program);
    while (in.left) {
        uint8_t opcode = read_u8(&in);
        if (opcode < table->opcode_base) {
            run_standard(&machine, opcode, &in);
            continue;
        }
        uint8_t special = opcode - table->opcode_base;
        machine.now.address += special / table->line_range * table->instruction_size;
        machine.now.line += table->line_base + special % table->line_range;
        emit(&machine);
    }
    join_sequences(&machine, &table->builder->rows);
    bool is_whole = !in.failed && machine.sequence_offset == machine.rows.size;
    buffer_free(&machine.rows);
    buffer_free(&machine.sequences);
    return is_whole;
}
