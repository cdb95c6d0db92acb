/* Function names from ELF symbol tables. A signal handler may use all of this.
 *
 * 1. A symbol names the bytes inside its size and no others. Of nested ones, the innermost wins.
 * 2. A symbol with no size, as assembly leaves, reaches to the next start or end of a symbol or
 *    section, but only in .symtab. The dynamic table omits its neighbours, so there it has one
 *    byte.
 * 3. Among aliases, the name that a programmer would write wins. The first difference decides:
 *    fewer leading underscores (a mangled name has none); not an obsolete version; global before
 *    weak before local; shorter; first in byte order.
 */
#pragma once

#include "image/elf.h"

struct elf_name {
    const char *text; /* in the table; a version such as "@@GLIBC_2.34" may follow `length` */
    size_t length;
    uint64_t start, size;
    uint8_t binding;
};

/* Names `address` from .symtab, or else from .dynsym, in one pass over the table. */
bool usp_elf_name_at(const struct elf *elf, uint64_t address, struct elf_name *name);

/* Whether the symbol marks code in this file. `text` is its name. */
bool usp_elf_symbol_is_code(const struct elf *elf, const Elf64_Sym *symbol, const char *text);

/* Where the section of a symbol ends: the furthest that one with no size can reach. */
uint64_t usp_elf_symbol_limit(const struct elf *elf, const Elf64_Sym *symbol);

struct elf_name usp_name_of_symbol(const Elf64_Sym *symbol, const char *text);

/* The alias rule: whether `a` wins over `b`. */
bool usp_name_is_better(const struct elf_name *a, const struct elf_name *b);

/* As C++, Rust or D do it. */
bool usp_name_is_mangled(const char *text);

/* The leading underscores that the alias rule counts. */
size_t usp_name_underscores(const char *text);
