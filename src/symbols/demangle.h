/* C++ and Rust names as their programmers wrote them. */
#pragma once

/* Returns a string to free, or NULL if `name` is not mangled or memory ran out. */
char *usp_demangle(const char *name);

enum { DEMANGLER_ROOT_BITS = 10 };

/* Remembers what it has demangled, in a trie by hash that only grows. So threads share it with no
 * lock, on which they would spend most of their time. Zeroed, it is empty. */
struct demangler {
    struct demangled *_Atomic roots[1 << DEMANGLER_ROOT_BITS];
};

/* Returns `name` itself if it is not mangled. `name` must outlive the demangler. */
const char *usp_demangler_get(struct demangler *demangler, const char *name);

void usp_demangler_free(struct demangler *demangler);
