/* The few names that are nearest to a wrong one, for its error message. */
#pragma once

#include "target/error.h"

enum { NEAREST_NAMES = 3 };

/* Set `wanted`, and zero the rest. */
typedef struct nearest {
    const char *wanted;
    const char *prefix; /* printed before each name; may be NULL */
    char *names[NEAREST_NAMES];
    size_t distances[NEAREST_NAMES];
} Nearest;

void nearest_offer(struct nearest *nearest, const char *name);

/* Sets ERROR_NOT_FOUND, with the message and then the names. Returns false. */
bool nearest_fail(const struct nearest *nearest, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

void nearest_clear(struct nearest *nearest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Nearest, nearest_clear)
