/* The command's GError domain. A code says what a caller can do about a failure, and the message
 * tells the user the thing, the cause and the cure. Callers branch on codes, never on messages. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <stdbool.h>

#define COMMAND_ERROR g_quark_from_static_string("unspool")

enum error_code {
    ERROR_INVALID = 1, /* an argument, a file or an answer is malformed */
    ERROR_NOT_FOUND,   /* it does not exist */
    ERROR_DENIED,      /* it takes other rights or credentials */
    ERROR_UNSUPPORTED, /* it takes another version, or a library that is missing */
    ERROR_TOO_LARGE,   /* a smaller request may succeed, but this one never will */
    ERROR_REJECTED,    /* a server will never take it */
    ERROR_UNAVAILABLE, /* a server failed or is away; trying again may help */
    ERROR_IO,          /* a local file cannot be read or written */
};

static inline enum error_code error_code_of(int cause)
{
    if (cause == ENOENT || cause == ESRCH)
        return ERROR_NOT_FOUND;
    return cause == EACCES || cause == EPERM ? ERROR_DENIED : ERROR_IO;
}

/* Sets `*error` as g_set_error() does, and yields false. */
#define fail_with(error, code, ...) (g_set_error(error, COMMAND_ERROR, code, __VA_ARGS__), false)
