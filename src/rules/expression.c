/* The stack machine behind DWARF expressions. Any error fails the reader, which ends the run. */
#include "rules/expression.h"

enum { STACK_DEPTH = 32, MAX_OPERATIONS = 1000 };

struct machine {
    const struct expression_inputs *inputs;
    struct bytes expression;
    struct reader code;
    bool unreadable;
    unsigned depth;
    uint64_t stack[STACK_DEPTH];
};

static uint64_t fail(struct machine *machine)
{
    reader_fail(&machine->code);
    return 0;
}

static size_t word_size(const struct machine *machine)
{
    return machine->inputs->is_32_bit ? 4 : 8;
}

static void push(struct machine *machine, uint64_t value)
{
    if (machine->depth == STACK_DEPTH)
        fail(machine);
    else
        machine->stack[machine->depth++] = machine->inputs->is_32_bit ? (uint32_t)value : value;
}

static int64_t as_signed(const struct machine *machine, uint64_t value)
{
    return machine->inputs->is_32_bit ? (int32_t)value : (int64_t)value;
}

static uint64_t pop(struct machine *machine)
{
    return machine->depth ? machine->stack[--machine->depth] : fail(machine);
}

static uint64_t peek(struct machine *machine, unsigned below_top)
{
    return below_top < machine->depth ? machine->stack[machine->depth - 1 - below_top]
                                      : fail(machine);
}

/* Moves the top value under the `count` - 1 below it. */
static void rotate(struct machine *machine, unsigned count)
{
    if (machine->depth < count) {
        fail(machine);
        return;
    }
    uint64_t *lowest = &machine->stack[machine->depth - count];
    uint64_t top = lowest[count - 1];
    memmove(lowest + 1, lowest, (count - 1) * sizeof top);
    *lowest = top;
}

static uint64_t register_value(struct machine *machine, uint64_t number)
{
    const struct registers *registers = machine->inputs->registers;
    return register_known(registers, number) ? registers->value[number] : fail(machine);
}

static void push_register_plus_offset(struct machine *machine, uint64_t number)
{
    uint64_t base = register_value(machine, number);
    push(machine, base + read_sleb128(&machine->code));
}

static void dereference(struct machine *machine, size_t size)
{
    uint64_t address = pop(machine), value = 0;
    if (machine->code.failed || size == 0 || size > sizeof value) {
        fail(machine);
    } else if (!machine->inputs->read(machine->inputs->memory, address, &value, size)) {
        machine->unreadable = true;
        fail(machine);
    }
    push(machine, value);
}

static void jump_if(struct machine *machine, bool taken)
{
    int64_t distance = read_signed(&machine->code, 2);
    if (!taken || machine->code.failed)
        return;
    size_t target = machine->expression.size - machine->code.left + distance;
    machine->code = reader_over(bytes_from(machine->expression, target));
    if (target > machine->expression.size)
        fail(machine);
}

static uint64_t binary_operation(struct machine *machine, uint8_t opcode)
{
    uint64_t b = pop(machine), a = pop(machine);
    int64_t signed_a = as_signed(machine, a), signed_b = as_signed(machine, b);
    switch (opcode) {
    case OP_PLUS:
        return a + b;
    case OP_MINUS:
        return a - b;
    case OP_MUL:
        return a * b;
    case OP_DIV:
        return b == 0 ? fail(machine) : signed_b == -1 ? -a : (uint64_t)(signed_a / signed_b);
    case OP_MOD:
        return b == 0 ? fail(machine) : a % b;
    case OP_AND:
        return a & b;
    case OP_OR:
        return a | b;
    case OP_XOR:
        return a ^ b;
    case OP_SHL:
        return b < 64 ? a << b : 0;
    case OP_SHR:
        return b < 64 ? a >> b : 0;
    case OP_SHRA:
        return signed_a >> (b < 64 ? b : 63);
    case OP_EQ:
        return a == b;
    case OP_NE:
        return a != b;
    case OP_GE:
        return signed_a >= signed_b;
    case OP_GT:
        return signed_a > signed_b;
    case OP_LE:
        return signed_a <= signed_b;
    case OP_LT:
        return signed_a < signed_b;
    default:
        return fail(machine);
    }
}

static void run_operation(struct machine *machine, uint8_t opcode)
{
    struct reader *code = &machine->code;
    switch (opcode) {
    case OP_LIT0 ... OP_LIT0 + 31:
        push(machine, opcode - OP_LIT0);
        break;
    case OP_CONST1U ... OP_CONST8S: {
        size_t size = 1 << (opcode - OP_CONST1U) / 2;
        push(machine, opcode % 2 ? (uint64_t)read_signed(code, size) : read_unsigned(code, size));
        break;
    }
    case OP_CONSTU:
    case OP_CONSTS:
        push(machine, read_leb128(code, opcode == OP_CONSTS));
        break;
    case OP_ADDR:
        push(machine, read_unsigned(code, word_size(machine)) + machine->inputs->bias);
        break;
    case OP_REG0 ... OP_REG0 + 31:
        push(machine, register_value(machine, opcode - OP_REG0));
        break;
    case OP_REGX:
        push(machine, register_value(machine, read_uleb128(code)));
        break;
    case OP_BREG0 ... OP_BREG0 + 31:
        push_register_plus_offset(machine, opcode - OP_BREG0);
        break;
    case OP_BREGX:
        push_register_plus_offset(machine, read_uleb128(code));
        break;
    case OP_DEREF:
        dereference(machine, word_size(machine));
        break;
    case OP_DEREF_SIZE:
        dereference(machine, read_u8(code));
        break;
    case OP_DUP:
        push(machine, peek(machine, 0));
        break;
    case OP_OVER:
        push(machine, peek(machine, 1));
        break;
    case OP_PICK:
        push(machine, peek(machine, read_u8(code)));
        break;
    case OP_DROP:
        pop(machine);
        break;
    case OP_SWAP:
        rotate(machine, 2);
        break;
    case OP_ROT:
        rotate(machine, 3);
        break;
    case OP_ABS: {
        uint64_t value = pop(machine);
        push(machine, as_signed(machine, value) < 0 ? -value : value);
        break;
    }
    case OP_NEG:
        push(machine, -pop(machine));
        break;
    case OP_NOT:
        push(machine, ~pop(machine));
        break;
    case OP_PLUS_UCONST:
        push(machine, pop(machine) + read_uleb128(code));
        break;
    case OP_SKIP:
        jump_if(machine, true);
        break;
    case OP_BRA:
        jump_if(machine, pop(machine) != 0);
        break;
    case OP_NOP:
        break;
    default:
        push(machine, binary_operation(machine, opcode));
        break;
    }
}

enum evaluation usp_expression_evaluate(struct bytes expression,
                                        const struct expression_inputs *inputs,
                                        const uint64_t *first, uint64_t *result)
{
    struct machine machine = {inputs, expression, reader_over(expression), .depth = 0};
    if (first)
        push(&machine, *first);
    for (unsigned i = 0; machine.code.left && i < MAX_OPERATIONS; i++)
        run_operation(&machine, read_u8(&machine.code));
    *result = pop(&machine);
    if (machine.unreadable)
        return EVALUATION_UNREADABLE;
    return machine.code.failed || machine.code.left ? EVALUATION_INVALID : EVALUATED;
}
