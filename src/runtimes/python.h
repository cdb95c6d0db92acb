/* CPython's binaries, and the formats inside its code objects. */
#pragma once

#include "image/elf.h"
#include "runtimes/python_stack.h"

enum python_support { PYTHON_ABSENT, PYTHON_SUPPORTED, PYTHON_UNSUPPORTED };

struct python_binary {
    struct python_process process;  /* with link-time addresses, and no seed */
    uint32_t version;               /* as PY_VERSION_HEX; 0 before 3.11 */
    uint64_t runtime;               /* the address of _PyRuntime */
    uint64_t loop_start, loop_size; /* of _PyEval_EvalFrameDefault */
    const char *problem;            /* what is unsupported, as words that fit after "it is " */
};

/* Looks for an interpreter in the file itself. Where there is none, `runtime` and
 * `process.code_type` may still be set: a program that refers to that data of libpython's gets a
 * copy relocation, and everything then uses the program's copy. */
enum python_support usp_python_open(struct python_binary *python, const struct elf *elf);

/* Whether the file holds an interpreter or calls one. */
bool usp_python_is_used_by(const struct elf *elf);

/* The bytes of one part, or none if `size` bytes of `code` don't hold them. */
struct bytes usp_python_code_part(const struct python_code *code, size_t size,
                                  enum python_part part);

/* The line of an instruction, from a code object's co_linetable. 0 if it has none. */
uint32_t usp_python_line(struct bytes table, int32_t first_line, uint32_t instruction);
