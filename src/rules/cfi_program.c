/* Runs the CFA instructions of an FDE, to give its rows. */
#include "rules/cfi_entry.h"

enum opcode {
    /* These keep an operand in their low six bits. */
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
    CFA_OPERAND_MASK = 0x3f,

    CFA_NOP = 0x00,
    CFA_SET_LOC = 0x01,
    CFA_ADVANCE_LOC1 = 0x02,
    CFA_ADVANCE_LOC2 = 0x03,
    CFA_ADVANCE_LOC4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINE = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_IN_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEF_CFA = 0x0c,
    CFA_DEF_CFA_REGISTER = 0x0d,
    CFA_DEF_CFA_OFFSET = 0x0e,
    CFA_DEF_CFA_EXPRESSION = 0x0f,
    CFA_AT_EXPRESSION = 0x10,
    CFA_OFFSET_EXTENDED_SF = 0x11,
    CFA_DEF_CFA_SF = 0x12,
    CFA_DEF_CFA_OFFSET_SF = 0x13,
    CFA_VAL_OFFSET = 0x14,
    CFA_VAL_OFFSET_SF = 0x15,
    CFA_VAL_EXPRESSION = 0x16,
    CFA_MIPS_ADVANCE_LOC8 = 0x1d,
    CFA_AARCH64_NEGATE_RA_STATE_WITH_PC = 0x2c,
    CFA_AARCH64_NEGATE_RA_STATE = 0x2d,
    CFA_GNU_ARGS_SIZE = 0x2e,
    CFA_GNU_NEGATIVE_OFFSET_EXTENDED = 0x2f,
};

/* Compilers nest one deep. Each level costs a signal handler's stack a row. */
enum { MAX_REMEMBERED_STATES = 4 };

struct machine {
    const struct cfi *cfi;
    const struct fde *fde;
    struct reader program;
    uint64_t address; /* where the row being built starts */
    struct row *row;
    struct location initial[ROW_COLUMNS];
    uint64_t args_size; /* no part of a remembered state */
    unsigned first_column, remembered_count;
    struct row remembered[MAX_REMEMBERED_STATES];
};

/* Fails the program on a value too wide for a row. */
static int32_t narrow(struct machine *machine, uint64_t value)
{
    if (value + (1 << 28) >= 1 << 29)
        reader_fail(&machine->program);
    return machine->program.failed ? 0 : (int32_t)value;
}

static uint64_t read_factored(struct machine *machine, bool is_signed)
{
    return read_leb128(&machine->program, is_signed) * (uint64_t)machine->fde->cie.data_factor;
}

/* Steps over an expression, and returns the operand that refers to it. */
static uint64_t read_expression(struct machine *machine)
{
    struct reader *program = &machine->program;
    uint64_t offset = (uint64_t)(program->next - machine->cfi->section.data);
    read_bytes(program, read_uleb128(program));
    return offset - machine->row->origin;
}

/* Leaves out the registers that the row has no room for. */
static void set_column(struct machine *machine, uint64_t column, enum location_kind kind,
                       uint64_t operand)
{
    column -= machine->first_column;
    if (column < ROW_COLUMNS)
        machine->row->columns[column] = (struct location){kind, narrow(machine, operand)};
}

static void save_column(struct machine *machine, uint64_t column, uint64_t offset)
{
    bool in_red_zone = row_is_below_sp(machine->cfi->arch, machine->row, (int64_t)offset);
    set_column(machine, column, in_red_zone ? LOCATION_RED_ZONE : LOCATION_OFFSET, offset);
}

static void restore_column(struct machine *machine, uint64_t column)
{
    column -= machine->first_column;
    if (column < ROW_COLUMNS)
        machine->row->columns[column] = machine->initial[column];
}

static void run_column_instruction(struct machine *machine, uint8_t opcode)
{
    uint64_t column = read_uleb128(&machine->program);
    switch (opcode) {
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
        save_column(machine, column, read_factored(machine, opcode == CFA_OFFSET_EXTENDED_SF));
        break;
    case CFA_GNU_NEGATIVE_OFFSET_EXTENDED:
        save_column(machine, column, -read_factored(machine, false));
        break;
    case CFA_VAL_OFFSET:
    case CFA_VAL_OFFSET_SF:
        set_column(machine, column, LOCATION_VALUE_OFFSET,
                   read_factored(machine, opcode == CFA_VAL_OFFSET_SF));
        break;
    case CFA_RESTORE_EXTENDED:
        restore_column(machine, column);
        break;
    case CFA_UNDEFINE:
        set_column(machine, column, LOCATION_UNDEFINED, 0);
        break;
    case CFA_SAME_VALUE:
        set_column(machine, column, LOCATION_SAME, 0);
        break;
    case CFA_IN_REGISTER:
        set_column(machine, column, LOCATION_REGISTER, read_uleb128(&machine->program));
        break;
    case CFA_AT_EXPRESSION:
        set_column(machine, column, LOCATION_EXPRESSION, read_expression(machine));
        break;
    case CFA_VAL_EXPRESSION:
        set_column(machine, column, LOCATION_VALUE_EXPRESSION, read_expression(machine));
        break;
    default:
        reader_fail(&machine->program);
    }
}

static void read_cfa_register(struct machine *machine)
{
    uint64_t number = read_uleb128(&machine->program);
    machine->row->cfa_kind = number < REGISTER_COUNT ? CFA_REGISTER : CFA_UNDEFINED;
    machine->row->cfa_register = (uint8_t)number;
}

static void read_cfa_offset(struct machine *machine, bool factored)
{
    machine->row->cfa_offset =
        narrow(machine, factored ? read_factored(machine, true) : read_uleb128(&machine->program));
}

/* Runs an instruction that changes the row, or nothing. */
static void run_row_instruction(struct machine *machine, uint8_t opcode)
{
    switch (opcode) {
    case CFA_DEF_CFA:
    case CFA_DEF_CFA_SF:
        read_cfa_register(machine);
        read_cfa_offset(machine, opcode == CFA_DEF_CFA_SF);
        break;
    case CFA_DEF_CFA_OFFSET_SF:
        read_cfa_offset(machine, true);
        break;
    case CFA_DEF_CFA_REGISTER:
        read_cfa_register(machine);
        break;
    case CFA_DEF_CFA_EXPRESSION:
        machine->row->cfa_kind = CFA_EXPRESSION;
        machine->row->cfa_expression = narrow(machine, read_expression(machine));
        break;
    case CFA_REMEMBER_STATE:
        if (machine->remembered_count == MAX_REMEMBERED_STATES)
            reader_fail(&machine->program);
        else
            machine->remembered[machine->remembered_count++] = *machine->row;
        break;
    case CFA_RESTORE_STATE:
        if (machine->remembered_count == 0)
            reader_fail(&machine->program);
        else
            *machine->row = machine->remembered[--machine->remembered_count];
        break;
    case CFA_GNU_ARGS_SIZE:
        machine->args_size = read_uleb128(&machine->program);
        break;
    case CFA_AARCH64_NEGATE_RA_STATE: /* every return address is stripped, signed or not */
    case CFA_AARCH64_NEGATE_RA_STATE_WITH_PC:
        break;
    default:
        run_column_instruction(machine, opcode);
    }
}

/* Runs an instruction, and returns how far it advances the address. */
static inline uint64_t run_instruction(struct machine *machine, uint8_t opcode)
{
    const struct fde *fde = machine->fde;
    struct reader *program = &machine->program;
    uint8_t operand = opcode & CFA_OPERAND_MASK;
    if (opcode >= CFA_RESTORE)
        restore_column(machine, operand);
    else if (opcode >= CFA_OFFSET)
        save_column(machine, operand, read_factored(machine, false));
    else if (opcode == CFA_DEF_CFA_OFFSET)
        read_cfa_offset(machine, false);
    else if (opcode >= CFA_ADVANCE_LOC1 && opcode <= CFA_ADVANCE_LOC4)
        return read_unsigned(program, 1 << (opcode - CFA_ADVANCE_LOC1)) * fde->cie.code_factor;
    else if (opcode == CFA_MIPS_ADVANCE_LOC8)
        return read_unsigned(program, 8) * fde->cie.code_factor;
    else if (opcode == CFA_SET_LOC)
        return usp_cfi_read_pointer(machine->cfi, program, fde->cie.pointer_encoding, fde->start) -
               machine->address;
    else
        run_row_instruction(machine, opcode);
    return 0;
}

/* Completes the row that holds `address`, and returns where it ends. */
static __attribute__((flatten)) uint64_t run_to(struct machine *machine, uint64_t address)
{
    const struct fde *fde = machine->fde;
    struct reader *program = &machine->program;
    while (program->left) {
        uint8_t opcode = read_u8(program);
        if (opcode == CFA_NOP)
            continue;
        uint64_t advance = (opcode & ~CFA_OPERAND_MASK) == CFA_ADVANCE_LOC
                               ? (opcode & CFA_OPERAND_MASK) * fde->cie.code_factor
                               : run_instruction(machine, opcode);
        if ((int64_t)advance < 0)
            reader_fail(program);
        else if (advance > address - machine->address)
            return advance < fde->end - machine->address ? machine->address + advance : fde->end;
        else
            machine->address += advance;
    }
    return fde->end;
}

/* glibc's lazy-binding resolver for AArch64 finds the link register pushed by the PLT, but says so
 * only from its second instruction on. See unstated_push() in the walker for the rest. */
static bool starts_with_link_register_pushed(const struct cfi *cfi, const struct fde *fde)
{
    const uint8_t late_save[] = {CFA_ADVANCE_LOC + 1, CFA_OFFSET_EXTENDED_SF, cfi->arch->ra, 0x7f};
    return cfi->arch->has_link_register && fde->cie.data_factor == -8 &&
           bytes_equal(bytes_slice(fde->program, 0, sizeof late_save),
                       (struct bytes){late_save, sizeof late_save});
}

static bool start(struct machine *machine, const struct cfi *cfi, const struct fde *fde,
                  unsigned first_column, struct row *row)
{
    *row = usp_empty_row;
    row->ra_column = fde->cie.ra_column;
    row->is_signal_frame = fde->cie.is_signal_frame;
    row->section = cfi->section;
    row->origin = fde->offset;
    machine->cfi = cfi;
    machine->fde = fde;
    machine->row = row;
    machine->address = fde->start;
    machine->args_size = 0;
    machine->first_column = first_column;
    machine->remembered_count = 0;
    memcpy(machine->initial, usp_empty_row.columns, sizeof machine->initial);

    machine->program = reader_over(fde->cie.program);
    run_to(machine, fde->start);
    if (machine->program.failed || machine->program.left)
        return false;
    memcpy(machine->initial, row->columns, sizeof machine->initial);
    machine->program = reader_over(fde->program);
    if (starts_with_link_register_pushed(cfi, fde))
        save_column(machine, cfi->arch->ra, 8);
    return true;
}

bool usp_cfi_columns_at(const struct cfi *cfi, const struct fde *fde, uint64_t address,
                        unsigned first_column, struct row *row, uint64_t *args_size)
{
    struct machine machine;
    if (address < fde->start || address >= fde->end ||
        !start(&machine, cfi, fde, first_column, row))
        return false;
    run_to(&machine, address);
    *args_size = machine.args_size;
    return !machine.program.failed;
}

bool usp_cfi_row_at(const struct cfi *cfi, const struct fde *fde, uint64_t address, struct row *row)
{
    uint64_t args_size;
    return usp_cfi_columns_at(cfi, fde, address, 0, row, &args_size);
}

bool usp_cfi_visit_rows(const struct cfi *cfi, const struct fde *fde, visit_row_fn *visit,
                        void *context)
{
    struct machine machine;
    struct row row;
    bool sound = start(&machine, cfi, fde, 0, &row);
    while (sound && machine.address < fde->end) {
        uint64_t end = run_to(&machine, machine.address);
        sound = !machine.program.failed;
        if (!sound)
            break;
        if (!visit(context, machine.address, end, &row))
            return true;
        machine.address = end;
    }
    if (!sound)
        visit(context, machine.address, fde->end, &(struct row){.cfa_kind = CFA_UNDEFINED});
    return sound;
}
