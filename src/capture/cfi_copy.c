/* Makes the copy. See cfi_copy.h. */
#include "capture/cfi_copy.h"

/* An entry ends with its program. */
static struct bytes entry_bytes(const struct cfi *cfi, size_t offset, struct bytes program)
{
    const uint8_t *start = cfi->section.data + offset;
    return (struct bytes){start, program.data + program.size - start};
}

bool usp_cfi_copy(const struct cfi *cfi, const struct fde *fde, struct cfi_copy *copy)
{
    struct bytes common = entry_bytes(cfi, fde->cie.offset, fde->cie.program);
    struct bytes own = entry_bytes(cfi, fde->offset, fde->program);
    if (sizeof *copy + common.size + own.size > CFI_COPY_MAX_SIZE)
        return false;
    *copy = (struct cfi_copy){(uintptr_t)common.data, (uintptr_t)own.data, common.size, own.size};
    memcpy(mempcpy(copy + 1, common.data, common.size), own.data, own.size);
    return true;
}
