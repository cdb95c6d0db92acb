/* DWARF expressions, as far as CFI may use them. */
#pragma once

#include "arch/arch.h"

enum expression_opcode {
    OP_ADDR = 0x03,
    OP_DEREF = 0x06,
    OP_CONST1U = 0x08, /* then 1s, 2u, 2s, 4u, 4s and 8u */
    OP_CONST8S = 0x0f,
    OP_CONSTU = 0x10,
    OP_CONSTS = 0x11,
    OP_DUP = 0x12,
    OP_DROP = 0x13,
    OP_OVER = 0x14,
    OP_PICK = 0x15,
    OP_SWAP = 0x16,
    OP_ROT = 0x17,
    OP_ABS = 0x19,
    OP_AND = 0x1a,
    OP_DIV = 0x1b,
    OP_MINUS = 0x1c,
    OP_MOD = 0x1d,
    OP_MUL = 0x1e,
    OP_NEG = 0x1f,
    OP_NOT = 0x20,
    OP_OR = 0x21,
    OP_PLUS = 0x22,
    OP_PLUS_UCONST = 0x23,
    OP_SHL = 0x24,
    OP_SHR = 0x25,
    OP_SHRA = 0x26,
    OP_XOR = 0x27,
    OP_BRA = 0x28,
    OP_EQ = 0x29,
    OP_GE = 0x2a,
    OP_GT = 0x2b,
    OP_LE = 0x2c,
    OP_LT = 0x2d,
    OP_NE = 0x2e,
    OP_SKIP = 0x2f,
    OP_LIT0 = 0x30,
    OP_REG0 = 0x50,
    OP_BREG0 = 0x70,
    OP_REGX = 0x90,
    OP_BREGX = 0x92,
    OP_DEREF_SIZE = 0x94,
    OP_NOP = 0x96,
};

struct expression_inputs {
    const struct registers *registers;
    uint64_t bias; /* for DW_OP_addr */
    bool (*read)(void *memory, uint64_t address, void *out, size_t size);
    void *memory;
    bool is_32_bit; /* of addresses, and of all arithmetic */
};

enum evaluation {
    EVALUATED,
    EVALUATION_INVALID, /* corrupt or endless, or it uses a register that is not known */
    EVALUATION_UNREADABLE,
};

/* `first` is pushed before it starts, unless it is NULL. */
enum evaluation usp_expression_evaluate(struct bytes expression,
                                        const struct expression_inputs *inputs,
                                        const uint64_t *first, uint64_t *result);
