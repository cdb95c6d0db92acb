/* This process as a space to walk. One lasts for one capture, as do its proofs of readability. */
#pragma once

#include "capture/jit_memory.h"
#include "capture/module.h"
#include "walk/space.h"

struct self {
    struct space space;
    struct address_range readable; /* the pages proved last, off the thread's own stack */

    /* The code found last. */
    struct address_range segment;
    struct code code;
    struct unwind_info info;
};

void usp_self_open(struct self *self);

/* How far up from `sp` memory is known to be readable. */
uint64_t usp_self_readable_end(const struct self *self, uint64_t sp);
