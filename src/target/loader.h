/* The dynamic loader's own list of what it has loaded, in a process or a core.
 *
 * It is the second source for a binary's identity, where the kernel's list of mapped files falls
 * short. The target may be changing it or may have damaged it, so what it names is only a
 * candidate.
 */
#pragma once

#include <limits.h>

#include "target/walk.h"

struct loader_module {
    uint64_t bias;
    uint64_t dynamic, name; /* the addresses of its dynamic section and its path */
};

/* The modules of every namespace, the program first. `started` is the file that the kernel ran:
 * the program, or else the loader itself. Empty for a static program. */
GArray *loader_modules(const struct memory *memory, const struct elf *started, uint64_t bias);

/* The only module whose code can be at `address`, going by where their dynamic sections are. */
const struct loader_module *loader_module_at(const GArray *modules, uint64_t address);

/* False for an empty path, such as the program's. */
bool loader_read_path(const struct memory *memory, uint64_t address, char path[PATH_MAX]);

bool is_dynamic_loader(const struct elf *elf);

enum likeness { CODE_DIFFERS, CODE_UNREADABLE, CODE_BLANK, CODE_SAME };

/* Compares the memory from `start` to `end` with the code of a binary that is loaded at `bias`. */
enum likeness compare_with_code(const struct memory *memory, uint64_t start, uint64_t end,
                                const struct elf *elf, uint64_t bias);
