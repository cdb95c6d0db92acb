/* One address's answer, as addr2line prints it or as a line of JSON. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <unspool/symbols.h>

struct answer_style {
    bool addresses, functions, inlines, pretty, basenames, json;
};

void answer_append(GString *out, const struct answer_style *style, uint64_t address,
                   const struct unspool_location *chain, int length);
