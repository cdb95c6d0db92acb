/* Unwind rules for a Go program, from its function table. */
#pragma once

#include "rules/unwind_info.h"
#include "runtimes/go.h"

struct go_runtime {
    struct runtime runtime; /* for the binary's unwind_info */
    struct go_program program;
};

/* As usp_go_open. There is nothing to close. */
bool usp_go_runtime_open(struct go_runtime *go, const struct elf *elf);
