/* Unwind rules for a Go program, from its function table. */
#pragma once

#include "runtimes/go/table/program.h"
#include "runtimes/table.h"

struct go_table {
    struct runtime_table table;
    struct go_program program;
};

/* These work only as part of a struct go_table. */
extern const struct runtime_rules usp_go_rules;

/* From a go_table, or from its first member. */
static inline const struct go_program *go_program_of(const void *table)
{
    return &((const struct go_table *)table)->program;
}
