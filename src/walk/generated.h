/* Frames in generated code: what a JIT compiler writes, and keeps to no ABI.
 *
 * 1. A step needs evidence about the frame itself. That fp leads somewhere plausible is none, since
 *    it may be an outer function's. docs/exactness.md lists what counts.
 * 2. Code may be replaced at any time, so a cached rule is checked against the code's bytes.
 */
#pragma once

#include <stdatomic.h>

#include "walk/infer.h"

enum {
    GENERATED_RULES = 4096,
    CHECKED_BYTES = 32, /* at the pc, and at the witness: where the evidence lies */
};

/* Direct-mapped, and zeros at first. An entry that a race has torn fails its checksum. */
struct generated_rules {
    struct generated_rule {
        _Atomic uint64_t checksum, packed;
    } entries[GENERATED_RULES];
};

/* A template interpreter puts its locals between its caller's frame and the return address, so the
 * caller's sp is not the CFA. If the frame, which keeps a frame pointer, has the layout of one,
 * returns the sp that it saved. Else 0. That counts only if the caller is generated code too. */
uint64_t usp_generated_saved_sp(struct space *space, const struct frame *frame);

/* usp_infer_row, for such a frame. */
enum inference usp_infer_generated(struct walk *walk, struct row *row);
