/* C++ exceptions, read by the layouts that libstdc++ and libc++abi have both frozen. */
#pragma once

#include "image/bytes.h"

struct thrown {
    const char *type; /* mangled */
    const char *what; /* NULL unless it is a std::exception */
    uint32_t stack;   /* where it was thrown, or 0 */
};

/* The exception that this thread is handling, as it is in std::terminate. Calls its what(), so the
 * caller must be ready for that to fault or hang. */
bool usp_current_exception(struct thrown *thrown);
