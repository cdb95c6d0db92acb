/* CFI that generated code has registered: with libgcc's __register_frame, or through gdb's JIT
 * interface.
 *
 * 1. The registries are read as plain memory, without their locks, so that a signal handler and
 *    another process can do it. What is being changed or freed reads as absent.
 * 2. Nothing is trusted until it parses as an FDE that covers the address.
 * 3. Addresses are run-time ones.
 */
#pragma once

#include "rules/cfi.h"

enum { REGISTRY_SCRATCH_BYTES = 1 << 20 };

struct registry {
    const struct arch *arch;
    bool (*read)(void *memory, uint64_t address, void *out, size_t size);
    void *memory;
    uint8_t *scratch; /* REGISTRY_SCRATCH_BYTES */

    /* Memory that holds libgcc's roots, among other variables. May be empty. */
    uint64_t variables, variables_size;
    uint64_t jit_descriptor; /* the address of __jit_debug_descriptor, or 0 */
};

/* Sets the registry's variables from libgcc_s, which exports none of them: they are in its .bss. */
void usp_registry_use_libgcc(struct registry *registry, const struct elf *libgcc, uint64_t bias);

/* The row holds no expression, since the scratch does not outlast the call. */
bool usp_registered_row(const struct registry *registry, uint64_t address, struct row *row,
                        uint64_t *function);

/* The same, from CFI that is at hand. */
bool usp_generated_row_in(const struct cfi *cfi, uint64_t address, struct row *row,
                          uint64_t *function);
