/* Room to work in, for code that may be on a small stack and can't call malloc. */
#pragma once

#include "report/namer.h"

enum { SCRATCH_FRAMES = 1 << 16, SCRATCH_TEXT = 1 << 16 };

struct scratch {
    struct namer namer;
    char text[SCRATCH_TEXT];
    uint64_t frames[SCRATCH_FRAMES];
};

/* Async-signal-safe, and never waits. NULL if memory ran out. */
struct scratch *usp_scratch_take(void);

/* Keeps errno. */
void usp_scratch_give_back(struct scratch *scratch);
