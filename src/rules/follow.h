/* Rules for code that has no CFI, from its instructions. docs/exactness.md gives the method.
 *
 * Only code is read, never the stack, so a result holds for every visit to its pc. No allocation,
 * no system call, about 1 KiB of stack, and a bounded number of steps.
 */
#pragma once

#include "arch/decode.h"
#include "rules/row.h"

/* A pc, as an offset into the run of code that holds it. */
struct code_point {
    const struct instruction_set *isa;
    struct bytes code;
    size_t offset;
    bool interrupted; /* else it is a return address */
};

/* False if the code proves nothing. */
bool usp_follow(const struct code_point *point, struct row *row);

/* For JIT code, of which `code` may be a small part: follows as far as the next call, and takes a
 * frame pointer to be set up by then. */
bool usp_follow_jit(const struct code_point *point, struct row *row);

/* Whether the bytes before the point can be a call. */
bool usp_follows_call(const struct code_point *point);

/* Whether the point is in the start-up stub at `entry`, a module's entry point. */
bool usp_in_entry_stub(const struct code_point *point, size_t entry);

enum landmark_kind usp_landmark_at(const struct code_point *point);
