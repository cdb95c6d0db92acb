/* Keeping the first problem. */
#include "symbols/problem.h"

#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

void usp_problem(struct problem *problem, const char *path, const char *format, ...)
{
    char cause[PATH_MAX], *message, *none = NULL;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (asprintf(&message, "%s: %s", path, cause) >= 0 &&
        !atomic_compare_exchange_strong(&problem->message, &none, message))
        free(message);
}
