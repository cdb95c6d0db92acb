/* One function of a Go program's table, and its tables of values by pc. */
#pragma once

#include "runtimes/go/table/program.h"

enum go_function_flag {
    GO_OUTERMOST = 1,
    GO_WRITES_SP = 2, /* in a way that its table of frame sizes does not show */
    GO_ASSEMBLY = 4,
};

struct go_function {
    const char *name;
    uint64_t start, end;                /* the end includes padding */
    uint32_t frame_sizes, files, lines; /* tables of values, or 0 */
    uint32_t unit, flags, start_line;
    struct bytes more_tables, data_offsets; /* 32 bits an entry */
};

/* Both are false for a damaged record. */
bool usp_go_function(const struct go_program *go, uint32_t index, struct go_function *function);
bool usp_go_function_at(const struct go_program *go, uint64_t address,
                        struct go_function *function);

/* A cursor over a table of values: `value` holds from `start` up to `end`. */
struct go_values {
    uint64_t start, end;
    int32_t value;
    struct reader reader;
    uint64_t function_start, function_end;
    uint8_t pc_quantum;
};

/* Stands before the first run. */
struct go_values usp_go_values(const struct go_program *go, const struct go_function *function,
                               uint32_t table);

/* Runs are never empty, and never leave the function. */
bool usp_go_next_value(struct go_values *values);
