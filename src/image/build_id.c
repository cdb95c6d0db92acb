/* Build ids as text. */
#include "image/build_id.h"

static const char digits[] = "0123456789abcdef";

size_t usp_build_id_format(struct bytes id, char text[BUILD_ID_TEXT_SIZE])
{
    size_t length = 0;
    for (size_t i = 0; i < id.size && i < BUILD_ID_MAX; i++) {
        text[length++] = digits[id.data[i] >> 4];
        text[length++] = digits[id.data[i] & 15];
    }
    text[length] = '\0';
    return length;
}

static int digit_value(char digit)
{
    const char *found = strchr(digits, digit >= 'A' && digit <= 'F' ? digit | 0x20 : digit);
    return found && digit ? (int)(found - digits) : -1;
}

struct bytes usp_build_id_parse(const char *text, size_t length, uint8_t buffer[BUILD_ID_MAX])
{
    if (length % 2 || length >= BUILD_ID_TEXT_SIZE)
        return (struct bytes){0};
    for (size_t i = 0; i < length / 2; i++) {
        int high = digit_value(text[2 * i]), low = digit_value(text[2 * i + 1]);
        if (high < 0 || low < 0)
            return (struct bytes){0};
        buffer[i] = (uint8_t)(high << 4 | low);
    }
    return (struct bytes){buffer, length / 2};
}
