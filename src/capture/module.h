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

/* Where the module at `address` starts, or 0. Cheaper than usp_module_find. */
uint64_t usp_module_start(uint64_t address);
