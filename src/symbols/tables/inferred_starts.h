/* Where functions seem to start in code that has neither symbols nor CFI, such as a stripped
 * library's assembly. This only groups samples: no frame and no name rests on it. */
#pragma once

#include "arch/decode.h"
#include "symbols/buffer.h"

/* Appends the addresses, as uint64_t and in order. The first is `address`, where `code` lies. */
void usp_infer_starts(const struct instruction_set *isa, struct bytes code, uint64_t address,
                      struct buffer *starts);
