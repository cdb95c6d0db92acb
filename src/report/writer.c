/* Output without stdio. See writer.h. */
#include "report/writer.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>

#include "capture/syscall.h"

int usp_write_all(int fd, const void *bytes, size_t size)
{
    for (const char *next = bytes; size;) {
        long written = QUIET_SYSCALL(SYS_write, fd, (long)next, size);
        if (written > 0) {
            next += written;
            size -= written;
        } else if (written == 0) {
            return EIO;
        } else if (written == -EAGAIN) {
            struct pollfd room = {.fd = fd, .events = POLLOUT};
            QUIET_SYSCALL(SYS_ppoll, (long)&room, 1);
        } else if (written != -EINTR) {
            return -written;
        }
    }
    return 0;
}

int usp_flush(struct writer *out)
{
    if (!out->error)
        out->error = usp_write_all(out->fd, out->buffer, out->used);
    out->used = 0;
    if (!out->error)
        return 0;
    errno = out->error;
    return -1;
}

void usp_put_bytes(struct writer *out, const void *bytes, size_t size)
{
    out->total += size;
    for (const char *next = bytes; size;) {
        if (out->used == out->capacity) {
            if (out->fd < 0)
                return;
            usp_flush(out);
        }
        size_t room = out->capacity - out->used, part = size < room ? size : room;
        memcpy(out->buffer + out->used, next, part);
        out->used += part;
        next += part;
        size -= part;
    }
}

static inline void put_number(struct writer *out, const char *prefix, uint64_t value, unsigned base,
                              int least_digits)
{
    char digits[20], *end = digits + sizeof digits, *first = end;
    for (; value || end - first < least_digits; value /= base)
        *--first = "0123456789abcdef"[value % base];
    usp_put_bytes(out, prefix, strlen(prefix));
    usp_put_bytes(out, first, end - first);
}

/* The length of the printable UTF-8 character that `text` starts with, or 0. */
static size_t printable_length(struct bytes text)
{
    uint8_t lead = text.data[0];
    if (lead < 0x80)
        return lead >= ' ' && lead != 0x7f && lead != '\\' && lead != '(';
    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead < 0xc2 || lead > 0xf4 || length > text.size)
        return 0;
    uint32_t code = lead & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text.data[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text.data[i] & 0x3f);
    }
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

static void put_text(struct writer *out, struct bytes text, char conversion)
{
    bool json = conversion == 'j';
    usp_put_bytes(out, "\"", json);
    while (text.size) {
        size_t length = conversion == 'm' && text.data[0] == '(' ? 1 : printable_length(text);
        usp_put_bytes(out, "\\", json && (!length || text.data[0] == '"'));
        if (length)
            usp_put_bytes(out, text.data, length);
        else
            put_number(out, "\\x", text.data[0], 16, 2);
        text = bytes_from(text, length ? length : 1);
    }
    usp_put_bytes(out, "\"", json);
}

static void put_argument(struct writer *out, char conversion, va_list *arguments)
{
    if (conversion == 's') {
        const char *string = va_arg(*arguments, const char *);
        usp_put_bytes(out, string, strlen(string));
    } else if (conversion == 'd') {
        int64_t value = va_arg(*arguments, int);
        put_number(out, value < 0 ? "-" : "", value < 0 ? -value : value, 10, 1);
    } else if (conversion == 'u') {
        put_number(out, "", va_arg(*arguments, uint64_t), 10, 1);
    } else if (conversion == 'x' || conversion == 'p' || conversion == 'h') {
        put_number(out, conversion == 'h' ? "" : "0x", va_arg(*arguments, uint64_t), 16,
                   conversion == 'p' ? 16 : 1);
    } else if (conversion == 'b') {
        struct bytes bytes = va_arg(*arguments, struct bytes);
        for (size_t i = 0; i < bytes.size; i++)
            put_number(out, "", bytes.data[i], 16, 2);
    } else {
        put_text(out, va_arg(*arguments, struct bytes), conversion);
    }
}

void usp_put(struct writer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (;;) {
        const char *percent = strchrnul(format, '%');
        usp_put_bytes(out, format, percent - format);
        if (!*percent)
            break;
        put_argument(out, percent[1], &arguments);
        format = percent + 2;
    }
    va_end(arguments);
}
