/* The full row: where a frame keeps its CFA and each of its caller's registers.
 * Every source of unwind information yields rows, and nearly every row packs into a rule.
 */
#pragma once

#include "arch/arch.h"

enum { ROW_COLUMNS = 32 };

enum location_kind {
    LOCATION_SAME,         /* still in its own register */
    LOCATION_UNDEFINED,    /* lost. For the return address: there is no caller. */
    LOCATION_OFFSET,       /* [CFA + operand] */
    LOCATION_RED_ZONE,     /* the same, but saved below sp, so lying there is no sign of a pop */
    LOCATION_VALUE_OFFSET, /* CFA + operand */
    LOCATION_REGISTER,     /* in register `operand` */
    LOCATION_EXPRESSION,   /* [expression] */
    LOCATION_VALUE_EXPRESSION, /* expression */
};

/* Four bytes, as a signal handler's stack holds several rows at once. */
struct location {
    unsigned kind : 3;
    int operand : 29; /* for an expression, its offset from the row's `origin` */
};

enum cfa_kind {
    CFA_UNDEFINED,
    CFA_REGISTER,   /* cfa_register + cfa_offset */
    CFA_EXPRESSION, /* the expression at `origin` + cfa_expression */
};

struct row {
    uint8_t cfa_kind, cfa_register;
    uint8_t ra_column;
    bool is_signal_frame; /* the caller was interrupted */
    int32_t cfa_offset, cfa_expression;
    struct location columns[ROW_COLUMNS];
    struct bytes section; /* holds the expressions */
    size_t origin;
};

/* Copying this is several times as fast as the `rep stos` that compilers clear a row with. */
extern __attribute__((visibility("hidden"))) const struct row usp_empty_row;

/* A row in which CFA = `cfa_register` + `cfa_offset` and no register is saved yet. */
static inline struct row row_with_cfa(const struct arch *arch, unsigned cfa_register,
                                      int32_t cfa_offset)
{
    return (struct row){.cfa_kind = CFA_REGISTER,
                        .cfa_register = cfa_register,
                        .cfa_offset = cfa_offset,
                        .ra_column = arch->ra};
}

/* Whether the slot at CFA + `offset` is known to lie below sp. */
static inline bool row_is_below_sp(const struct arch *arch, const struct row *row, int64_t offset)
{
    return row->cfa_kind == CFA_REGISTER && row->cfa_register == arch->sp &&
           offset < -(int64_t)row->cfa_offset;
}

/* The DWARF expression that an operand refers to. */
struct bytes usp_row_expression(const struct row *row, int32_t operand);

/* A column, with what an epilogue has already popped seen as back in its register. */
struct location usp_row_location(const struct arch *arch, const struct row *row, unsigned column);

/* RULE_COMPLEX if no packed rule says exactly the same of the CFA, the return address and fp. */
struct rule usp_row_pack(const struct arch *arch, const struct row *row);

/* Called for the addresses from `start` up to `end`. Returns false to stop. */
typedef bool visit_row_fn(void *context, uint64_t start, uint64_t end, const struct row *row);
