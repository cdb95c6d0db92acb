/* C++ and Rust names as their programmers wrote them. */
#pragma once

#include <pthread.h>

/* Returns a string to free, or NULL if `name` is not mangled or memory ran out. */
char *usp_demangle(const char *name);

/* Remembers what it has demangled. Any thread may use it. */
struct demangler {
    pthread_mutex_t lock;
    struct demangled *known;
};

/* Returns `name` itself if it is not mangled. `name` must outlive the demangler. */
const char *usp_demangler_get(struct demangler *demangler, const char *name);

void usp_demangler_free(struct demangler *demangler);
