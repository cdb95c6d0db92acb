/* A growing run of bytes or records. Once memory runs out it stays failed and takes no more, so a
 * builder may append freely and check once. */
#pragma once

#include <stdlib.h>

#include "image/bytes.h"

struct buffer {
    void *data;
    size_t size, capacity;
    bool failed;
};

#define BUFFER_COUNT(buffer, type) ((buffer).size / sizeof(type))

/* Makes room for `size` more bytes. */
static inline bool buffer_reserve(struct buffer *buffer, size_t size)
{
    if (buffer->failed || size <= buffer->capacity - buffer->size)
        return !buffer->failed;
    size_t capacity = 2 * buffer->size + size + 256;
    void *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size && buffer_reserve(buffer, size)) {
        memcpy((char *)buffer->data + buffer->size, data, size);
        buffer->size += size;
    }
}

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

static inline void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
