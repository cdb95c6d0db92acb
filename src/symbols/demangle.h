/* C++ and Rust names as their programmers wrote them. */
#pragma once

/* Returns a string to free, or NULL if `name` is not mangled or memory ran out. */
char *usp_demangle(const char *name);
