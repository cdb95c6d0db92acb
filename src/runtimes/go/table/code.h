/* The few instructions of Go's prologues and stack switches that its tables leave out. */
#pragma once

#include "runtimes/go/table/program.h"

enum go_instruction_kind {
    GO_OTHER,
    GO_CALL,
    GO_SET_SP,         /* by an amount that the table of frame sizes may not show */
    GO_SAVE_FP,        /* operand: its offset from sp, on x86 */
    GO_PUSH_FP,        /* x86 */
    GO_SAVE_FP_AND_LR, /* AArch64, as C does it. Operand: their offset from sp. */
    GO_POP_FRAME,      /* AArch64 */
    GO_STORE_G,        /* in a call into C. Operand: as for GO_SP_BY_DEPTH. */
    GO_LOAD_CURG,      /* operand: the offset of m.curg */
};

struct go_instruction {
    enum go_instruction_kind kind;
    uint32_t operand;
};

/* `address` must be that of an instruction's first byte. */
struct go_instruction usp_go_instruction(const struct go_program *go, uint64_t address);
