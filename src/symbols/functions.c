/* Function bounds from FDEs. */
#include "symbols/functions.h"

#include <stdlib.h>

#include "arch/arch.h"

void usp_functions_open(struct functions *functions, const struct elf *elf)
{
    *functions = (struct functions){.is_open = true};
    const struct arch *arch = usp_arch_for(elf->machine);
    if (!arch || !usp_cfi_open_eh_frame(&functions->cfi, arch, elf) || functions->cfi.index.size)
        return;
    size_t count = usp_cfi_make_index(&functions->cfi, NULL, 0);
    if (count && (functions->own_index = calloc(count, sizeof *functions->own_index)))
        usp_cfi_make_index(&functions->cfi, functions->own_index, count);
}

void usp_functions_close(struct functions *functions)
{
    free(functions->own_index);
}

bool usp_functions_find(const struct functions *functions, uint64_t address, uint64_t *start,
                        uint64_t *end)
{
    struct fde fde;
    if (!functions->cfi.section.size || !usp_cfi_find_fde(&functions->cfi, address, &fde))
        return false;
    *start = fde.start;
    *end = fde.end;
    return true;
}
