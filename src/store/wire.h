/* Writes what a struct reader reads. These are the pieces of ClickHouse's RowBinary format, and the
 * SQLite store packs its lists of numbers with the same varints. */
#pragma once

#include <glib.h>

#include "image/bytes.h"

static inline struct bytes bytes_of(const GString *string)
{
    return (struct bytes){(const uint8_t *)string->str, string->len};
}

/* An unsigned integer of 1 to 8 bytes. */
static inline void put_unsigned(GString *out, uint64_t value, size_t size)
{
    g_string_append_len(out, (const char *)&value, size);
}

static inline void put_uleb128(GString *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        g_string_append_c(out, (char)(value | 0x80));
    g_string_append_c(out, (char)value);
}

static inline void put_text(GString *out, const char *text)
{
    put_uleb128(out, strlen(text));
    g_string_append(out, text);
}

/* What put_text() wrote. The caller frees it. */
static inline char *read_text(struct reader *reader)
{
    struct bytes text = read_bytes(reader, read_uleb128(reader));
    return g_strndup(text.data ? (const char *)text.data : "", text.size);
}
