/* Python frames for a recording: which processes run CPython, what their code is called, and where
 * their frames belong among the native ones. Names live as long as the `struct python`.
 */
#pragma once

#include <sys/types.h>

#include "image/elf.h"
#include "runtimes/python_stack.h"

struct bpf_object;
struct python;

/* With `keep_interpreter`, the interpreter's own C frames are not folded away. */
struct python *python_new(bool keep_interpreter);
void python_free(struct python *python);

/* Connects to the maps of python.bpf.h, once the program is loaded. */
bool python_use_bpf(struct python *python, struct bpf_object *object);

/* Whether the file is CPython, or links to it. */
bool python_is_in(const struct elf *elf);

/* Call it for each binary that a process maps. Prints one note for each unknown build. */
void python_on_map(struct python *python, pid_t pid, const struct elf *elf, uint64_t bias,
                   const char *path);
void python_on_fork(struct python *python, pid_t parent, pid_t child);
void python_on_exec_or_exit(struct python *python, pid_t pid);

struct python_thread {
    pid_t pid;
    uint64_t thread_pointer; /* fs_base, or tpidr_el0 */
    bool (*read)(void *context, uint64_t address, void *out, size_t size);
    void *context;
};

/* Walks a stopped thread. The result lasts until the next call; NULL if it runs no Python. */
const struct python_stack *python_walk_stopped(struct python *python,
                                               const struct python_thread *thread);

struct python_native_frame {
    uint64_t pc, sp;
};

/* One frame of the merged stack: a Python one if it has a function, else native[native_index]. */
struct python_merged_frame {
    const char *function, *file;
    uint32_t line, native_index;
};

/* Merges the two stacks of one sample, innermost first. Returns the number of frames, and leaves
 * them in `merged` until the next call. */
size_t python_merge(struct python *python, pid_t pid, const struct python_stack *stack,
                    const struct python_native_frame *native, size_t native_count,
                    const struct python_merged_frame **merged);
