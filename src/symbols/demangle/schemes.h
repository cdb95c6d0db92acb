/* The mangling schemes, one function each. Each appends the plain form of `name`, with no NUL, and
 * returns true. If the name is not of its scheme it returns false, and may have appended anything.
 */
#pragma once

#include "symbols/buffer.h"

typedef bool demangle_fn(const char *name, struct buffer *out);

/* libiberty.c */
demangle_fn usp_demangle_rust, usp_demangle_coroutine, usp_demangle_cxx, usp_demangle_d;

/* An Ada name looks like a C one, so the caller has to know the language. */
demangle_fn usp_demangle_ada;

demangle_fn usp_demangle_ocaml;

/* A Java method as a JVMTI agent names it: the class's signature, the name, and the descriptor. */
demangle_fn usp_demangle_java;

static inline void append_string(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text));
}
