/* What the CPython walk needs and what it yields: plain data, shared with the eBPF program. */
#pragma once

#ifndef __bpf__
#include <stdint.h>
#endif

#define PYTHON_MAX_FRAMES 1024

struct python_frame {
    uint64_t code;          /* a hash of the code object's names and lines; 0 if unreadable */
    uint64_t stack_address; /* an address inside the native frame that runs it; see below */
    uint32_t instruction;   /* in code units */
    uint32_t unused;
};

/* Innermost first. One native frame runs several Python ones, and only the outermost of them has a
 * stack address. Only the first `count` frames need be sent. */
struct python_stack {
    uint32_t count;
    uint32_t is_cut_short;
    struct python_frame frames[PYTHON_MAX_FRAMES];
};
