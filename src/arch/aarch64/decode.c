/* What an AArch64 instruction does to the general registers and the pc.
 *
 * Signing and authenticating a return address count as no change: the walker strips signatures.
 */
#include "arch/decode.h"

enum { X16 = 16, X17, LINK = 30, SP = 31, LENGTH = 4 };

#define BIT(reg) (UINT32_C(1) << (reg))

#define NOP          0xd503201fU
#define AUTIA1716    0xd503219fU
#define PLT_HEAD_STP 0xa9bf7bf0U /* stp x16, x30, [sp, #-16]! */

static uint32_t field(uint32_t word, unsigned low, unsigned width)
{
    return word >> low & (BIT(width) - 1);
}

static int32_t signed_field(uint32_t word, unsigned low, unsigned width)
{
    return (int32_t)(word << (32 - low - width)) >> (32 - width);
}

/* Where the number 31 means the zero register. */
static uint32_t bit_unless_zero(unsigned reg)
{
    return BIT(reg) & ~BIT(SP);
}

/* 0, which is no instruction, outside the code. */
static uint32_t word_at(struct bytes code, size_t offset)
{
    struct reader reader = reader_over(bytes_from(code, offset));
    return read_unsigned(&reader, LENGTH);
}

static void describe_immediate_arithmetic(uint32_t word, struct instruction *instruction)
{
    unsigned rd = field(word, 0, 5), group = field(word, 23, 3), top = field(word, 29, 3);
    int32_t amount = (int32_t)(field(word, 10, 12) << 12 * field(word, 22, 1));
    bool may_write_sp =
        ((group == 2 || group == 3) && !(top & 1)) || (group == 4 && (top & 3) != 3);
    if (group == 2 && (top == 4 || top == 6)) /* 64-bit ADD and SUB */
        instruction_add_move(instruction, MOVE_ADD, rd, field(word, 5, 5),
                             top == 4 ? amount : -amount);
    else
        instruction->clobbered = may_write_sp ? BIT(rd) : bit_unless_zero(rd);
}

/* A frame too large for an immediate moves sp by a register, set by a MOVZ a little earlier. */
static bool describe_large_frame(struct bytes code, size_t offset, uint32_t word,
                                 struct instruction *instruction)
{
    if ((word & 0xbfe0ffff) != 0x8b2063ff)
        return false;
    for (size_t back = 1; back <= 8; back++) {
        uint32_t before = word_at(code, offset - back * LENGTH);
        int32_t size = (int32_t)field(before, 5, 16);
        if ((before & 0xffe0001f) == (0xd2800000 | field(word, 16, 5))) {
            instruction_add_move(instruction, MOVE_ADD, SP, SP, field(word, 30, 1) ? -size : size);
            return true;
        }
        if (field(before, 0, 5) == field(word, 16, 5) || field(before, 26, 3) == 5)
            break; /* another value, or a branch */
    }
    return false;
}

static void describe_register_arithmetic(uint32_t word, struct instruction *instruction)
{
    unsigned rd = field(word, 0, 5), rn = field(word, 5, 5), rm = field(word, 16, 5);
    bool is_extended = (word & 0x1f200000) == 0x0b200000, sets_flags = field(word, 29, 1);
    if ((word & 0xffe0ffe0) == 0xaa0003e0 && rd != SP && rm != SP) /* MOV */
        instruction_add_move(instruction, MOVE_ADD, rd, rm, 0);
    else if (is_extended && (!sets_flags || (rd == SP && rn == SP)))
        /* With CMP, a loop that probes the stack ends, after turns that we can't count. */
        instruction->clobbered = BIT(rd);
    else if ((word & 0x1fe00000) != 0x1a400000) /* CCMP keeps its flags in rd */
        instruction->clobbered = bit_unless_zero(rd);
}

static void transfer(struct instruction *instruction, bool is_load, unsigned reg, unsigned base,
                     int32_t offset)
{
    if (!is_load)
        instruction_add_move(instruction, MOVE_STORE, reg == SP ? NO_REGISTER : reg, base, offset);
    else if (reg != SP)
        instruction_add_move(instruction, MOVE_LOAD, reg, base, offset);
}

static void describe_pair(uint32_t word, struct instruction *instruction)
{
    unsigned first = field(word, 0, 5), second = field(word, 10, 5), base = field(word, 5, 5);
    unsigned size = field(word, 30, 2), mode = field(word, 23, 2);
    bool is_vector = field(word, 26, 1), is_load = field(word, 22, 1);
    int32_t unit = is_vector ? 4 << size : size == 2 ? 8 : size == 1 && !is_load ? 16 : 4;
    int32_t step = signed_field(word, 15, 7) * unit, offset = mode == 1 ? 0 : step;

    if (!is_vector && size == 2 && !(is_load && first == base)) {
        transfer(instruction, is_load, first, base, offset);
        transfer(instruction, is_load, second, base, offset + 8);
    } else if (!is_vector && is_load) {
        instruction->clobbered = bit_unless_zero(first) | bit_unless_zero(second);
    }
    if (mode & 1)
        instruction_add_move(instruction, MOVE_ADD, base, base, step);
}

static void describe_single(uint32_t word, struct instruction *instruction)
{
    unsigned reg = field(word, 0, 5), base = field(word, 5, 5), size = field(word, 30, 2);
    unsigned operation = field(word, 22, 2), mode = field(word, 10, 2);
    bool is_vector = field(word, 26, 1), is_scaled = field(word, 24, 1);
    bool is_prefetch = size == 3 && operation == 2;
    if (!is_scaled && field(word, 21, 1)) { /* an index register, an atomic or LDRAA */
        if (!is_vector && (mode != 2 || (operation && !is_prefetch)))
            instruction->clobbered = bit_unless_zero(reg) | (mode == 3 ? BIT(base) : 0);
        return;
    }
    int32_t step = is_scaled ? (int32_t)field(word, 10, 12) * 8 : signed_field(word, 12, 9);
    if (!is_vector && size == 3 && operation < 2)
        transfer(instruction, operation, reg, base, !is_scaled && mode == 1 ? 0 : step);
    else if (!is_vector && operation && !is_prefetch)
        instruction->clobbered = bit_unless_zero(reg);
    if (!is_scaled && (mode & 1))
        instruction_add_move(instruction, MOVE_ADD, base, base, step);
}

static void describe_memory(uint32_t word, struct instruction *instruction)
{
    unsigned group = field(word, 28, 2), base = field(word, 5, 5);
    uint32_t rt = bit_unless_zero(field(word, 0, 5)), rs = bit_unless_zero(field(word, 16, 5));
    bool is_vector = field(word, 26, 1);
    if (group == 2)
        describe_pair(word, instruction);
    else if (group == 3)
        describe_single(word, instruction);
    else if (group == 1 && !field(word, 24, 1)) /* a literal */
        instruction->clobbered = is_vector ? 0 : rt;
    else if (group == 1) /* memory tags, copies and unscaled ordered accesses */
        instruction->clobbered = rt | rs | BIT(base);
    else if (is_vector) /* structures */
        instruction->clobbered = field(word, 23, 1) ? BIT(base) : 0;
    else /* exclusive and ordered accesses, and CAS, which may write a pair */
        instruction->clobbered =
            rt | rs | bit_unless_zero(field(word, 10, 5)) | (rs << 1 & ~BIT(SP));
}

/* PLT entries and veneers end in `add x16, x16, #n; br x17` or `br x16`. */
static void describe_indirect_jump(struct bytes code, size_t offset, unsigned reg,
                                   struct instruction *instruction)
{
    uint32_t before = word_at(code, offset - LENGTH);
    if ((reg != X16 && reg != X17) ||
        ((before & 0xffc003ff) != 0x91000210 && before != AUTIA1716)) {
        instruction->flow = FLOW_COMPUTED;
        return;
    }
    instruction->flow = FLOW_RETURN;
    if (word_at(code, offset - 4 * LENGTH) == PLT_HEAD_STP)
        instruction_add_move(instruction, MOVE_ADD, SP, SP, 16);
}

static void describe_system(uint32_t word, struct instruction *instruction)
{
    bool is_bti = (word & 0xffffff3f) == 0xd503241f, signs = (word & 0xffffffbf) == 0xd503233f;
    if (word == NOP || is_bti || signs)
        instruction->flow = FLOW_PADDING;
    else if ((word & 0xfffff01f) == 0xd503201f) /* other hints */
        instruction->clobbered = BIT(X16) | BIT(X17);
    else if (field(word, 21, 1)) /* MRS and SYSL */
        instruction->clobbered = bit_unless_zero(field(word, 0, 5));
}

static void describe_control(struct bytes code, size_t offset, uint32_t word,
                             struct instruction *instruction)
{
    unsigned rn = field(word, 5, 5);
    if ((word & 0x7c000000) == 0x14000000) {
        instruction_set_target(instruction, word >> 31 ? FLOW_CALL : FLOW_JUMP,
                               (int64_t)signed_field(word, 0, 26) * LENGTH);
    } else if ((word & 0x7e000000) == 0x34000000 || word >> 24 == 0x54) {
        instruction_set_target(instruction, FLOW_BRANCH, signed_field(word, 5, 19) * LENGTH);
    } else if ((word & 0x7e000000) == 0x36000000) {
        instruction_set_target(instruction, FLOW_BRANCH, signed_field(word, 5, 14) * LENGTH);
    } else if ((word & 0xffe0001f) == 0xd4000001) { /* SVC */
        instruction->clobbered = BIT(0);
    } else if ((word & 0xffc00000) == 0xd5000000) {
        describe_system(word, instruction);
    } else if ((word & 0xfefff000) == 0xd61f0000) {
        describe_indirect_jump(code, offset, rn, instruction);
    } else if ((word & 0xfefff000) == 0xd63f0000) {
        instruction->flow = FLOW_CALL;
    } else if ((word & 0xfffff000) == 0xd65f0000) {
        instruction->flow = FLOW_RETURN;
        if (rn != SP) /* else RETAA or RETAB */
            instruction_add_move(instruction, MOVE_ADD, LINK, rn, 0);
    } else {
        instruction->flow = FLOW_TRAP;
    }
}

static bool decode(struct bytes code, size_t offset, struct instruction *instruction)
{
    uint32_t word = word_at(code, offset);
    unsigned group = field(word, 25, 4), rd = field(word, 0, 5);
    *instruction = (struct instruction){.length = LENGTH};
    if ((group & 14) == 8) {
        describe_immediate_arithmetic(word, instruction);
    } else if ((group & 14) == 10) {
        describe_control(code, offset, word, instruction);
    } else if ((group & 5) == 4) {
        describe_memory(word, instruction);
    } else if ((group & 7) == 5) {
        if (!describe_large_frame(code, offset, word, instruction))
            describe_register_arithmetic(word, instruction);
    } else if ((group & 7) == 7) {
        /* Of the vector instructions, only conversions, SMOV and UMOV write a general register. */
        if ((word & 0x5f200000) == 0x1e000000 || (word & 0x5f20fc00) == 0x1e200000 ||
            (word & 0xbfe0ec00) == 0x0e002c00)
            instruction->clobbered = bit_unless_zero(rd);
    } else if (group == 2) { /* SVE, where ADDVL and ADDPL may write sp */
        instruction->clobbered = (word & 0xffa0f000) == 0x04205000 ? BIT(rd) : bit_unless_zero(rd);
    } else {
        return false;
    }
    return true;
}

static const struct landmark landmarks[] = {
    /* musl's clone: ldp x1, x0, [sp], #16; blr x1; mov x8, #SYS_exit */
    {LANDMARK_OUTERMOST, 0, 12, LANDMARK_CODE("\xe1\x03\xc1\xa8\x20\x00\x3f\xd6\xa8\x0b\x80\xd2")},
    /* glibc's __startcontext: nop or bti c; mov x0, x19; cbnz x0, setcontext; b exit */
    {LANDMARK_OUTERMOST, 0, 0, LANDMARK_CODE("..\x03\xd5\xe0\x03\x13\xaa...\xb5"),
     .ignored = 0x703},
    /* Where a Boost.Context fiber returns to: ret; mov x0, #0; bl _exit */
    {LANDMARK_OUTERMOST, 4, 4, LANDMARK_CODE("\xc0\x03\x5f\xd6\x00\x00\x80\xd2...\x97"),
     .ignored = 0x700},
    {.kind = LANDMARK_NONE},
};

const struct instruction_set usp_aarch64_instructions = {
    .arch = &usp_aarch64,
    .decode = decode,
    .landmarks = landmarks,
    .min_length = LENGTH,
    .max_length = LENGTH,
};
