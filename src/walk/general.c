/* Applies a full row to a set of registers.
 *
 * A register that can't be recovered is merely unknown from then on. That stops the walk only when
 * a CFA or a return address depends on it.
 */
#include "walk/general.h"

#include "rules/expression.h"

enum { RED_ZONE = 128 };

static bool read_for_expression(void *space, uint64_t address, void *out, size_t size)
{
    return space_read(space, address, out, size);
}

static enum evaluation from_register(const struct registers *registers, uint64_t number,
                                     uint64_t *value)
{
    if (!register_known(registers, number))
        return EVALUATION_INVALID;
    *value = registers->value[number];
    return EVALUATED;
}

static enum evaluation find_cfa(const struct row *row, const struct expression_inputs *inputs,
                                uint64_t *cfa)
{
    if (row->cfa_kind == CFA_EXPRESSION)
        return usp_expression_evaluate(usp_row_expression(row, row->cfa_expression), inputs, NULL,
                                       cfa);
    if (row->cfa_kind != CFA_REGISTER || !register_known(inputs->registers, row->cfa_register))
        return EVALUATION_INVALID;
    *cfa = inputs->registers->value[row->cfa_register] + row->cfa_offset;
    return EVALUATED;
}

static bool in_frame(uint64_t address, uint64_t sp, uint64_t cfa)
{
    return address >= sp - RED_ZONE && address < cfa;
}

static enum evaluation recover(const struct row *row, const struct expression_inputs *inputs,
                               uint64_t cfa, unsigned column, uint64_t *value,
                               struct save_places *places)
{
    struct space *space = inputs->memory;
    struct location location = usp_row_location(space->arch, row, column);
    enum evaluation result = EVALUATED;
    switch (location.kind) {
    case LOCATION_SAME:
        return from_register(inputs->registers, column, value);
    case LOCATION_REGISTER:
        return from_register(inputs->registers, location.operand, value);
    case LOCATION_OFFSET:
    case LOCATION_VALUE_OFFSET:
        *value = cfa + location.operand;
        break;
    case LOCATION_EXPRESSION:
    case LOCATION_VALUE_EXPRESSION:
        result =
            usp_expression_evaluate(usp_row_expression(row, location.operand), inputs, &cfa, value);
        break;
    default:
        return EVALUATION_INVALID;
    }
    /* In the epilogue of a realigned frame, gcc's CFI goes on finding the saves from fp after fp
     * has been restored. They lie nowhere in the frame then, and are back in their registers. */
    if (result == EVALUATED && location.kind == LOCATION_EXPRESSION &&
        row->cfa_kind == CFA_REGISTER && !row->is_signal_frame &&
        !in_frame(*value, inputs->registers->value[space->arch->sp], cfa))
        return from_register(inputs->registers, column, value);
    bool is_address = location.kind == LOCATION_OFFSET || location.kind == LOCATION_EXPRESSION;
    if (result != EVALUATED || !is_address)
        return result;
    if (places)
        places->address[column] = *value;
    return space_read_word(space, *value, value) ? EVALUATED : EVALUATION_UNREADABLE;
}

/* glibc's lazy-binding resolver for AArch64 leaves out of its CFA the pair that the PLT pushed. No
 * sound row has the link register saved just above the CFA, in the caller's frame. */
static uint64_t unstated_push(const struct arch *arch, const struct row *row)
{
    struct location saved = row->columns[arch->ra];
    return arch->has_link_register && saved.kind == LOCATION_OFFSET && saved.operand == 8 &&
                   row->cfa_kind == CFA_REGISTER && row->cfa_register == arch->sp &&
                   !row->is_signal_frame
               ? 16
               : 0;
}

enum step_result usp_step_row_noting(struct space *space, const struct row *row, uint64_t bias,
                                     struct registers *registers, struct save_places *places)
{
    const struct arch *arch = space->arch;
    enum location_kind return_kind = usp_row_location(arch, row, row->ra_column).kind;
    if (return_kind == LOCATION_UNDEFINED)
        return STEP_OUTERMOST;
    if (return_kind == LOCATION_SAME && row->ra_column == arch->pc)
        return STEP_NOT_PACKED;

    const struct expression_inputs inputs = {registers, bias, read_for_expression, space,
                                             arch->word_size == 4};
    uint64_t cfa = 0, pc = 0;
    enum evaluation result = find_cfa(row, &inputs, &cfa);
    if (result == EVALUATED)
        result = recover(row, &inputs, cfa, row->ra_column, &pc, places);
    uint64_t sp = cfa + unstated_push(arch, row);
    if (result == EVALUATED && row->columns[arch->sp].kind != LOCATION_SAME)
        result = recover(row, &inputs, cfa, arch->sp, &sp, places);
    if (result != EVALUATED)
        return result == EVALUATION_UNREADABLE ? STEP_UNREADABLE : STEP_NOT_PACKED;

    /* The link register is left out, since the call that made this frame overwrote it. */
    struct registers caller = {0};
    for (unsigned i = 0; i < ROW_COLUMNS && i < arch->register_count; i++)
        if (i != arch->ra && recover(row, &inputs, cfa, i, &caller.value[i], places) == EVALUATED)
            caller.known |= REGISTER_BIT(i);
    register_set(&caller, arch->sp, sp);
    register_set(&caller, arch->pc, pc & space->pc_mask);
    *registers = caller;
    if (places)
        places->cfa = cfa;
    return STEP_DONE;
}

enum step_result usp_step_row(struct space *space, const struct row *row, uint64_t bias,
                              struct registers *registers)
{
    return usp_step_row_noting(space, row, bias, registers, NULL);
}

enum step_result usp_step_ucontext(struct space *space, uint64_t ucontext,
                                   struct registers *registers)
{
    const struct arch *arch = space->arch;
    struct registers saved = {.known = REGISTER_BIT(arch->register_count) - 1};
    for (unsigned i = 0; i < arch->register_count; i++)
        if (!space_read_word(space, ucontext + arch->word_size * arch->ucontext_word[i],
                             &saved.value[i]))
            return STEP_UNREADABLE;
    *registers = saved;
    return STEP_DONE;
}
