/* The names and lines of the Python code that walks have met, by id.
 *
 * The eBPF program sends each code object's copy once, through a ring of its own, and before any
 * sample that refers to it. So that ring is read only when an id is unknown.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "runtimes/python_stack.h"

struct bpf_object;
struct python_codes;

struct python_codes *python_codes_new(void);
void python_codes_free(struct python_codes *codes);

/* As python_use_bpf. */
bool python_codes_use_bpf(struct python_codes *codes, struct bpf_object *object);

/* Tells eBPF of a program, by its python_program_key. */
void python_codes_add_program(struct python_codes *codes, uint64_t key,
                              const struct python_process *process);

/* `size` bytes of `code` are valid. Does nothing if the id is known. */
void python_codes_add(struct python_codes *codes, const struct python_code *code, size_t size);

struct python_place {
    const char *function, *file; /* UTF-8, valid until python_codes_trim() */
    uint32_t line;
};

/* False if the frame's code is unknown. */
bool python_codes_find(struct python_codes *codes, const struct python_frame *frame,
                       struct python_place *place);

/* Bounds the memory of a long recording. Call it between samples. */
void python_codes_trim(struct python_codes *codes);
