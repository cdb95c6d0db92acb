/* What the files of the CFI reader share: encoded pointers (DW_EH_PE_*) and single entries. */
#pragma once

#include "rules/cfi.h"

enum pointer_encoding {
    POINTER_ABSOLUTE = 0x00,
    POINTER_ULEB128 = 0x01,
    POINTER_UDATA2 = 0x02,
    POINTER_UDATA4 = 0x03,
    POINTER_UDATA8 = 0x04,
    POINTER_SIGNED = 0x08,
    POINTER_SLEB128 = 0x09,
    POINTER_SDATA2 = 0x0a,
    POINTER_SDATA4 = 0x0b,
    POINTER_SDATA8 = 0x0c,
    POINTER_FORMAT_MASK = 0x0f,

    POINTER_PC_RELATIVE = 0x10,
    POINTER_TEXT_RELATIVE = 0x20,
    POINTER_DATA_RELATIVE = 0x30,
    POINTER_FUNCTION_RELATIVE = 0x40,
    POINTER_ALIGNED = 0x50,
    POINTER_BASE_MASK = 0x70,

    POINTER_INDIRECT = 0x80,
    POINTER_OMITTED = 0xff,
};

/* `reader` lies in `cfi->section`, and fails on an encoding that can't be resolved. */
uint64_t usp_cfi_read_pointer(const struct cfi *cfi, struct reader *reader, uint8_t encoding,
                              uint64_t function_start);

/* False if what lies at `offset` is not a sound FDE. `fde->cie` is reused if it is the right one,
 * so zero it first. */
bool usp_cfi_read_fde(const struct cfi *cfi, uint64_t offset, struct fde *fde);
