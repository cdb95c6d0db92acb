/* C++, Rust, D, OCaml, Java and Ada names as their programmers wrote them. */
#pragma once

/* Returns a string to free, or NULL if `name` is not mangled or memory ran out. */
char *usp_demangle(const char *name);

enum { DEMANGLER_ROOT_BITS = 10 };

/* Remembers what it has demangled, in a trie by hash that only grows. So threads share it with no
 * lock, on which they would spend most of their time. Zeroed, it is empty. */
struct demangler {
    struct demangled *_Atomic roots[1 << DEMANGLER_ROOT_BITS];
};

/* Returns `name` itself if it is not mangled. `name` must outlive the demangler. `file` is the
 * function's source, or NULL: only that tells an Ada name from a C one. */
const char *usp_demangler_get(struct demangler *demangler, const char *name, const char *file);

void usp_demangler_free(struct demangler *demangler);
