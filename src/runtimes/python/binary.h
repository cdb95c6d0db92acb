/* CPython's binaries, and the formats inside its code objects. */
#pragma once

#include "image/elf.h"
#include "runtimes/python/layout.h"

enum python_support { PYTHON_ABSENT, PYTHON_SUPPORTED, PYTHON_UNSUPPORTED };

struct python_binary {
    struct python_process process;  /* with link-time addresses, and no seed */
    uint64_t runtime;               /* the address of _PyRuntime */
    uint64_t loop_start, loop_size; /* of _PyEval_EvalFrameDefault */
    const char *problem;            /* what is unsupported, as words that fit after "it is " */
};

/* Looks for an interpreter in the file itself. Where there is none, `runtime` and
 * `process.code_type` may still be set: a program that refers to that data of libpython's gets a
 * copy relocation, and everything then uses the program's copy. */
enum python_support usp_python_open(struct python_binary *python, const struct elf *elf);

enum { PYTHON_RUNTIME_HEAD_BYTES = 512 };

/* What a build's exported symbols say. */
struct python_build {
    uint64_t runtime, code_type; /* the addresses of _PyRuntime and PyCode_Type */
    struct bytes runtime_bytes;
    uint32_t version; /* Py_Version; 0 before 3.11 */
    bool is_since_3_9, is_since_3_10;
    bool traces_references; /* so that every object has a longer header */
};

/* Returns NULL, or what is unsupported. */
const char *usp_python_choose_layout(struct python_process *process,
                                     const struct python_build *build);

/* False for a program that has CPython linked in, and so has code of its own too. */
bool usp_python_is_own_file(const char *path);

/* Whether the file holds an interpreter or calls one. */
bool usp_python_is_used_by(const struct elf *elf);

/* Converts characters that are `width` bytes each, and returns the length. */
size_t usp_python_utf8(struct bytes bytes, unsigned width, char *text, size_t capacity);

/* These two read a python_code, of which `copy` has at least the part before `words`. */

/* Stores its name or its file as UTF-8, and returns the length. */
size_t usp_python_text(struct bytes copy, enum python_part part, char *text, size_t capacity);
uint32_t usp_python_code_line(struct bytes copy, uint32_t instruction);

/* The line of an instruction, from a code object's table of lines. 0 if it has none. */
uint32_t usp_python_line(unsigned minor, struct bytes table, int32_t first_line,
                         uint32_t instruction);
