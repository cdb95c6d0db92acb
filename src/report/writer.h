/* Output without stdio, into a buffer that the caller owns. All is async-signal-safe.
 *
 * 1. With a descriptor, a full buffer is written out. Without one, what does not fit is dropped.
 * 2. After a failed write, nothing more is written, so a caller checks once, at the end.
 */
#pragma once

#include "image/bytes.h"

struct writer {
    char *buffer;
    size_t capacity, used;
    size_t total; /* all that was put, whether or not it fitted */
    int fd;       /* or -1 */
    int error;    /* the errno of the first failed write */
};

static inline struct writer writer_over(char *buffer, size_t capacity, int fd)
{
    return (struct writer){.buffer = buffer, .capacity = capacity, .fd = fd};
}

void usp_put_bytes(struct writer *out, const void *bytes, size_t size);

/* A printf that knows only these:
 *
 *   %s   a string                        %d   an int
 *   %u   a uint64_t, in decimal          %x   a uint64_t, as 0x and hex digits
 *   %p   the same, with all 16 digits    %b   a struct bytes, in hex
 *   %h   a uint64_t, as hex digits alone
 *   %t   a struct bytes of text from outside. Whatever could disturb a terminal or a reader of
 *        frame lines is spelled \xNN: control characters, bad UTF-8, '\' and '('.
 *   %m   the same for a message, which is on no frame's line, and so keeps '('
 *   %j   the same text, as a JSON string
 */
void usp_put(struct writer *out, const char *format, ...);

/* Writes out the buffer. Returns 0, or -1 with errno if any write has failed. */
int usp_flush(struct writer *out);

/* Writes it all, even to a descriptor that does not block. Returns 0 or an errno. */
int usp_write_all(int fd, const void *bytes, size_t size);

static inline struct bytes bytes_of_string(const char *string)
{
    return (struct bytes){(const uint8_t *)string, strlen(string)};
}
