/* One address's answer, as addr2line prints it or as a line of JSON. */
#pragma once

#include <unspool/symbols.h>

#include "symbols/buffer.h"

struct answer_style {
    bool addresses, functions, inlines, pretty, basenames, json;
};

enum { ANSWER_RECENT_BITS = 12 };

/* One thread's output. Zeroed, it is empty. */
struct answers {
    struct buffer text;
    /* The same few names come again and again, so each is measured once. */
    struct measured_name {
        const char *text;
        uint32_t length;
        bool is_plain; /* printable ASCII that JSON need not escape */
    } recent[1 << ANSWER_RECENT_BITS];
};

/* The chain's strings must last as long as `out`. */
void answer_append(struct answers *out, const struct answer_style *style, uint64_t address,
                   const struct unspool_location *chain, int length);
