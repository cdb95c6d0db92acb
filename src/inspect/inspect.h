/* What `unspool inspect` finds out about a binary. Sizes are in bytes. */
#pragma once

#include <stdio.h>

#include "target/names.h"

enum rule_source {
    SOURCE_EH_FRAME,
    SOURCE_DEBUG_FRAME,
    SOURCE_SFRAME,
    SOURCE_RUNTIME,
    SOURCE_COUNT
};

struct inspection {
    const struct binary *binary;
    const char *cpu;
    uint64_t code; /* without the padding between functions */

    struct {
        uint64_t size, covered;
    } sources[SOURCE_COUNT];
    uint64_t covered; /* by any of them */
    uint64_t table_size;
    unsigned sframe_version;
    const char *runtime_section;

    /* Of the code that is covered. */
    uint64_t functions, framed_functions;
    uint64_t framed; /* where the frame pointer leads to this function's own caller */

    struct symbols_sources names;
    const char *names_problem;
    unsigned probes, named_probes, located_probes; /* addresses spread evenly over the code */

    const char *markings[4]; /* GNU properties such as "SHSTK", up to a NULL */
    bool allows_shadow_stack;
};

/* Returns NULL, or why there is nothing to inspect. */
const char *inspect_obstacle(const struct elf *elf);

/* The binary must have no obstacle, and outlive the result. */
struct inspection inspect_binary(struct binary *binary);

void inspect_print_text(const struct inspection *found, FILE *out);
void inspect_print_json(const struct inspection *found, FILE *out);

bool inspect_find_function(struct binary *binary, const char *name, uint64_t *address);

/* Lists the rules for the function at a link-time address. `mark` points out that address's. */
void inspect_print_rules(struct binary *binary, uint64_t address, bool mark, FILE *out);
