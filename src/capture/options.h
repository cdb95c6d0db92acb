/* Reads an options struct from a caller that may have been built with an older or a newer header.
 *
 * 1. A struct starts with its size, and grows only at its end. Zero is every field's default.
 * 2. A field never takes the place of padding, which a caller need not have cleared. So each struct
 *    spells out the padding at its end, and its next field starts at its present size.
 */
#pragma once

#include <stdbool.h>
#include <string.h>

/* Fills `known` from `given`, which may be NULL. False if the caller has not set the size, or has
 * set a field that this version does not know. Async-signal-safe. */
static inline bool read_options(void *known, size_t known_size, const void *given)
{
    size_t size = given ? *(const size_t *)given : 0;
    if (size == known_size) {
        memcpy(known, given, known_size);
        return true;
    }
    memset(known, 0, known_size);
    if (!given)
        return true;
    if (!size || size % sizeof size)
        return false;
    for (size_t i = known_size; i < size; i++)
        if (((const char *)given)[i])
            return false;
    memcpy(known, given, size < known_size ? size : known_size);
    return true;
}
