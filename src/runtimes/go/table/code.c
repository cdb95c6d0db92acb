/* Recognises instructions by their encodings. The comments use Go's assembly language. */
#include "runtimes/go/table/code.h"

/* What follows a ModRM byte whose base register is rsp. */
static uint32_t read_sp_offset(struct reader *code, uint8_t modrm)
{
    static const uint8_t sizes[] = {0, 1, 4, 0};
    read_u8(code);
    return read_unsigned(code, sizes[modrm >> 6]);
}

static struct go_instruction x86_instruction(struct reader code)
{
    enum { RSP = 4, RBP = 5, RDI = 7, REX_W = 0x48, REX_R = 4, REX_B = 1, AND = 4, SUB = 5 };
    uint8_t first = read_u8(&code), opcode = read_u8(&code), modrm = read_u8(&code);
    if (first == 0x55)
        return (struct go_instruction){GO_PUSH_FP, 0};
    if (first == 0xe8 || (first == 0xff && (opcode & 0xf8) == 0xd0))
        return (struct go_instruction){GO_CALL, 0};
    if ((first & 0xf8) != REX_W)
        return (struct go_instruction){GO_OTHER, 0};

    unsigned reg = (modrm >> 3 & 7) | (first & REX_R ? 8 : 0);
    bool rm_is_sp = (modrm & 7) == RSP && !(first & REX_B), is_direct = modrm >> 6 == 3;
    bool is_store = opcode == 0x89, is_load = opcode == 0x8b || opcode == 0x8d;
    bool is_adjustment = (opcode == 0x83 || opcode == 0x81) && (reg == AND || reg == SUB);
    if ((is_load && reg == RSP) || ((is_store || is_adjustment) && rm_is_sp && is_direct))
        return (struct go_instruction){GO_SET_SP, 0};
    if (is_store && rm_is_sp && reg == RBP)
        return (struct go_instruction){GO_SAVE_FP, read_sp_offset(&code, modrm)};
    if (is_store && rm_is_sp && reg == RDI) /* MOVQ DI, n(SP), with the depth to go below it */
        return (struct go_instruction){GO_STORE_G, read_sp_offset(&code, modrm) - 8};
    if (first == REX_W && opcode == 0x8b && modrm == 0x83) /* MOVQ m_curg(BX), AX */
        return (struct go_instruction){GO_LOAD_CURG, read_unsigned(&code, 4)};
    return (struct go_instruction){GO_OTHER, 0};
}

static struct go_instruction aarch64_instruction(uint32_t word)
{
    static const struct {
        uint32_t mask, value;
        enum go_instruction_kind kind;
        uint8_t operand_shift, operand_bits; /* in words */
    } patterns[] = {
        {0xfc000000, 0x94000000, GO_CALL, 0, 0},            /* BL label */
        {0xfffffc1f, 0xd63f0000, GO_CALL, 0, 0},            /* BL (Rn) */
        {0xfffffc1f, 0x9100001f, GO_SET_SP, 0, 0},          /* MOVD Rn, RSP */
        {0xffffffff, 0xf81f83fd, GO_SAVE_FP, 0, 0},         /* MOVD R29, -8(RSP) */
        {0xffe07fff, 0xa9007bfd, GO_SAVE_FP_AND_LR, 15, 6}, /* STP (R29, R30), n(RSP) */
        {0xffe00fff, 0xf84007fe, GO_POP_FRAME, 0, 0},       /* MOVD.P n(RSP), R30 */
        {0xffffffff, 0xf90003e4, GO_STORE_G, 0, 0},         /* MOVD R4, 0(RSP) */
        {0xffc003ff, 0xf940007c, GO_LOAD_CURG, 10, 12},     /* MOVD m_curg(R3), g */
    };
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        if ((word & patterns[i].mask) != patterns[i].value)
            continue;
        uint32_t words = word >> patterns[i].operand_shift & ((1U << patterns[i].operand_bits) - 1);
        return (struct go_instruction){patterns[i].kind, 8 * words};
    }
    return (struct go_instruction){GO_OTHER, 0};
}

struct go_instruction usp_go_instruction(const struct go_program *go, uint64_t address)
{
    struct reader code = reader_over(bytes_from(go->text, address - go->text_start));
    if (go->machine == EM_AARCH64)
        return aarch64_instruction(read_unsigned(&code, 4));
    return x86_instruction(code);
}
