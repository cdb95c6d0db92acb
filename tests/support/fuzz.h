/* What a libFuzzer target defines, and a way to have the sanitizers check a result's bounds. */
#pragma once

#include "image/bytes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void touch_bytes(struct bytes bytes)
{
    const volatile uint8_t *data = bytes.data;
    if (bytes.size) {
        (void)data[0];
        (void)data[bytes.size - 1];
    }
}

static inline void touch_string(const char *string)
{
    if (string)
        touch_bytes((struct bytes){(const uint8_t *)string, strlen(string) + 1});
}
