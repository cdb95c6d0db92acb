/* Finds the file behind each module that a log mentions, and looks addresses up in it. */
#pragma once

#include "dump/filter/filter.h"
#include "symbols/symbols.h"

struct filter_modules;

struct filter_modules *filter_modules_new(const struct filter_options *options);
void filter_modules_free(struct filter_modules *modules);

/* A frame, as a log spells it. */
struct logged_frame {
    const char *path;     /* with its \xNN escapes */
    const char *build_id; /* in hex; "" if it has none */
    uint32_t layout_sum;  /* 0 if it has none */
    uint64_t address;
    const char *symbol; /* "" if it has none; an earlier filter may have demangled it */
    uint64_t offset;    /* of the pc in the symbol */
    bool is_foreign;    /* from a tool that may leave out a build id that the file has */
};

/* Makes an address that counts from `symbol` count from the file's start. Fails if that does not
 * put it at the same place in a page as `pc`, since the file is then from another build. */
bool filter_modules_add_symbol(struct filter_modules *modules, struct logged_frame *frame,
                               const char *symbol, uint64_t pc);

/* Returns the length of the chain of inlined calls: 0 if nothing is known. Says, once for each
 * module, why names are missing. */
int filter_modules_lookup(struct filter_modules *modules, struct logged_frame frame,
                          struct unspool_location chain[SYMBOLS_MAX_CHAIN]);
