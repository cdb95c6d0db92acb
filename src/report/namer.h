/* Names this process's frames from ELF symbol tables. All is async-signal-safe.
 *
 * A file gives names only if it is the one that was loaded. Failing that, they come from the
 * dynamic symbols in memory.
 */
#pragma once

#include <limits.h>

#include "capture/module_record.h"
#include "image/names.h"

/* Holds one module's file at a time. Start from zeros, and end with usp_namer_release. */
struct namer {
    bool nameless; /* give modules and addresses only, and open no file */
    const struct module_record *module;
    struct bytes mapping;
    struct elf elf;
    bool has_elf;
    char path[PATH_MAX];
};

/* Good until the namer's next use. */
struct named_frame {
    uint64_t pc;
    const struct module_record *module; /* NULL outside any module, and then the rest is empty */
    struct bytes path;
    uint64_t address;    /* what to look up in the file: for a return address, the byte before */
    struct bytes symbol; /* may be empty */
    uint64_t offset;     /* of `pc` in the symbol */
};

/* `word` is a frame word, and `module` is for usp_module_record. */
struct named_frame usp_name_frame(struct namer *namer, uint64_t word, uint32_t module);

void usp_namer_release(struct namer *namer);

/* The module's path, made absolute where it names a file. */
void usp_module_path(const struct module_record *module, char path[PATH_MAX]);

/* Stores `path` as seen from the current directory. False, with errno, if that does not fit. */
bool usp_absolute_path(const char *path, char absolute[PATH_MAX]);
