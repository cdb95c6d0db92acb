/* What each CPU's entry.c shares: pieces of assembly. */
#pragma once

#include "compat/context.h"

/* The value of a macro, as text for assembly. */
#define AS_TEXT(macro)        AS_TEXT_AS_IT_IS(macro)
#define AS_TEXT_AS_IT_IS(any) #any

/* Defines the assembler macros `function NAME` and `end NAME`. `target` marks a branch target. */
#define FUNCTION_MACROS(target)            \
    ".macro function name\n"               \
    ".p2align 4\n"                         \
    ".globl \\name\n"                      \
    ".type \\name, %function\n"            \
    "\\name: .cfi_startproc\n" target "\n" \
    ".endm\n"                              \
    ".macro end name\n"                    \
    ".cfi_endproc\n"                       \
    ".size \\name, . - \\name\n"           \
    ".endm\n"

/* The SystemTap probe libgcc:unwind, from which a debugger that steps over a call learns where an
 * exception lands. `arguments` are the sp and the pc. */
#define LANDING_PROBE(arguments)                         \
    "1: nop\n"                                           \
    ".pushsection .stapsdt.base, \"a\", %progbits\n"     \
    "2: .byte 0\n"                                       \
    ".popsection\n"                                      \
    ".pushsection .note.stapsdt, \"\", %note\n"          \
    ".balign 4\n"                                        \
    ".long 8, 4f - 3f, 3\n"                              \
    ".asciz \"stapsdt\"\n"                               \
    "3: .quad 1b, 2b, 0\n"                               \
    ".asciz \"libgcc\", \"unwind\", \"" arguments "\"\n" \
    "4: .balign 4\n"                                     \
    ".popsection\n"
