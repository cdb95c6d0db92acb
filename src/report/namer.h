/* Names this process's frames from ELF symbol tables. All is async-signal-safe.
 *
 * A file gives names only if it is the one that was loaded. Failing that, they come from the
 * dynamic symbols in memory.
 */
#pragma once

#include "image/names.h"
#include "report/module_file.h"
#include "report/place.h"

/* Holds one module's file at a time. Start from zeros, and end with usp_namer_release. */
struct namer {
    bool nameless; /* give modules and addresses only, and read no symbols */
    /* Look for the file of code that the loader does not know. That reads /proc for each frame of
     * a JIT's, which is too slow for a log. */
    bool thorough;
    const struct module_record *module;
    struct module_file file; /* without its descriptor; `elf` may be the module in memory */
    char path[PATH_MAX];
};

/* Good until the namer's next use. */
struct frame_label {
    uint64_t pc;
    struct frame_place place;
    struct bytes symbol; /* may be empty */
    uint64_t offset;     /* of `pc` in the symbol */
};

/* `word` is a frame word, and `module` is for usp_module_record. */
struct frame_label usp_name_frame(struct namer *namer, uint64_t word, uint32_t module);

void usp_namer_release(struct namer *namer);
