/* Finds what is loaded at an address in this process, with no lock and no allocation. */
#pragma once

#include "image/elf.h"

/* Good while the module stays loaded. */
struct module {
    struct elf elf;
    uint64_t start, end; /* run-time addresses */
    const char *path;    /* as the loader has it; "" for the main program */
    bool permanent;      /* can't be unloaded */
};

bool usp_module_find(uint64_t address, struct module *module);

/* Whether the loader says that there is one, even if usp_module_find can't read it; and whether it
 * says that there is none. Both are quick, and false before glibc 2.35. */
bool usp_module_is_at(uint64_t address);
bool usp_module_none_at(uint64_t address);

/* Also finds a module that the loader is still relocating, at the cost of some system calls. */
bool usp_module_find_in_list(uint64_t address, struct module *module);

/* The first library with this file name. It must not be in the middle of being unloaded. */
bool usp_module_find_named(const char *name, struct module *module);

/* Whether the module that was once found at `start`, with these bytes at `address`, is loaded now.
 * Much cheaper than finding it again. */
bool usp_module_is_loaded(uint64_t start, uint64_t code_end, uint64_t address,
                          struct bytes signature);
