/* Python frames for a recording or a dump: which processes run CPython, what their code is called,
 * and where their frames belong among the native ones.
 */
#pragma once

#include "runtimes/python_stack.h"
#include "target/walk.h"

struct bpf_object;
struct python;

/* With `keep_interpreter`, the interpreter's own C frames are not folded away. */
struct python *python_new(bool keep_interpreter);
void python_free(struct python *python);

/* Connects to the maps of python.bpf.h, once the program is loaded. Call it with NULL before the
 * program is closed. */
bool python_use_bpf(struct python *python, struct bpf_object *object);

/* If the program has CPython linked in, lets eBPF walk its processes from their first sample. */
void python_expect(struct python *python, struct binary *program);

/* Lets eBPF walk a process that is running already from its first sample. */
void python_expect_process(struct python *python, struct layout *layout);

/* What the walk needs to know of a process. NULL unless it has an interpreter that we can read. */
const struct python_process *python_process_of(struct layout *layout);

/* Why a process's interpreter can't be read, as a note for the user; else NULL. */
const char *python_problem(struct layout *layout);

/* A note for the user if `native` runs Python frames that `stack` lacks; else NULL. `stack` may be
 * NULL. */
const char *python_missing_frames(struct layout *layout, const struct python_stack *stack,
                                  const struct walked_stack *native);

/* Walks a stopped thread, whose thread pointer is its fs_base or tpidr_el0. The result lasts until
 * the next call. NULL if the thread is running no Python. */
const struct python_stack *python_walk_stopped(struct python *python, struct layout *layout,
                                               const struct memory *memory,
                                               uint64_t thread_pointer);

/* One frame of a merged stack: a Python one if it has a function, else the
 * native one so numbered. */
struct python_merged_frame {
    const char *function, *file;
    uint32_t line, native_index;
};

/* Merges the two stacks of one moment, innermost first. `native` must have its stack pointers.
 * Where Python frames could not be read, the interpreter's C frames stay in their place, so the
 * result is as whole as `native`. Returns the number of frames. They last until the next call. */
size_t python_merge(struct python *python, struct layout *layout, const struct python_stack *stack,
                    const struct walked_stack *native, const struct python_merged_frame **merged);
