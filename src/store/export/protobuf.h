/* Protobuf fields, written straight out. Equal messages are then equal bytes, and can be interned.
 */
#pragma once

#include "store/wire.h"

enum wire_type { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

static inline void put_tag(GString *out, unsigned field, enum wire_type type)
{
    put_uleb128(out, field << 3 | type);
}

/* Zero is the default, and is left out. */
static inline void put_number_field(GString *out, unsigned field, uint64_t value)
{
    if (!value)
        return;
    put_tag(out, field, WIRE_VARINT);
    put_uleb128(out, value);
}

static inline void put_bytes_field(GString *out, unsigned field, const void *bytes, size_t size)
{
    put_tag(out, field, WIRE_BYTES);
    put_uleb128(out, size);
    g_string_append_len(out, bytes, size);
}

/* A server refuses a whole request for one string that is not UTF-8. */
static inline void put_text_field(GString *out, unsigned field, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    put_bytes_field(out, field, valid, strlen(valid));
}

/* Frees `message`. */
static inline void put_message_field(GString *out, unsigned field, GString *message)
{
    put_bytes_field(out, field, message->str, message->len);
    g_string_free(message, true);
}

/* The last field of that number, as a number or as bytes. Both are empty if there is none. */
static inline struct bytes find_field(struct bytes message, unsigned field, uint64_t *number)
{
    struct bytes found = {0};
    *number = 0;
    for (struct reader reader = reader_over(message); reader.left && !reader.failed;) {
        uint64_t tag = read_uleb128(&reader), type = tag & 7;
        uint64_t value = type == WIRE_FIXED64   ? 8
                         : type == WIRE_FIXED32 ? 4
                                                : read_uleb128(&reader);
        struct bytes contents =
            type == WIRE_VARINT ? (struct bytes){0} : read_bytes(&reader, value);
        if (tag >> 3 == field && !reader.failed) {
            *number = type == WIRE_VARINT ? value : 0;
            found = contents;
        }
    }
    return found;
}
