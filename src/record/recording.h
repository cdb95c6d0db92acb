/* What a recorder is asked for, and what it has done so far. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum session_measure { MEASURE_CPU, MEASURE_OFF_CPU, MEASURE_WALL };

/* Which waits count, and what is shown of them. Zeros keep all. */
struct wait_options {
    uint64_t shortest_ns, longest_ns;
    char state; /* 'S' or 'D' */
    bool with_wakers;
};

struct recorder_options {
    enum session_measure measure;
    struct wait_options waits;
    bool frame_pointers;     /* walk them, and no tables */
    bool interpreter_frames; /* keep the C frames of an interpreter's own loop */
    bool summed;             /* profiles keep no sample times */
    bool symbols_only;       /* names come from symbol tables: no lines, inlines or debug files */
};

/* Since the start. */
struct session_progress {
    const char *sampler; /* the session sets these two */
    uint64_t elapsed_ns;
    uint64_t samples;
    uint64_t with_user_stack;  /* the rest ran in the kernel alone */
    uint64_t whole;            /* of those with a user stack */
    uint64_t walked_in_kernel; /* likewise */
    uint64_t lost;
    uint64_t in_kernel_ns; /* how long our eBPF program has run */
};
