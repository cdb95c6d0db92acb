/* One address's answer, as addr2line prints it or as a line of JSON. */
#pragma once

#include <unspool/symbols.h>

#include "symbols/buffer.h"

struct answer_style {
    bool addresses, functions, inlines, pretty, basenames, json;
};

void answer_append(struct buffer *out, const struct answer_style *style, uint64_t address,
                   const struct unspool_location *chain, int length);
