/* Reading this process's memory without faulting. All is async-signal-safe and keeps errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Asks the kernel, once a page. */
bool usp_memory_readable(uint64_t address, size_t size);

/* Safe even against another thread that unmaps the memory, where process_vm_readv is allowed. */
bool usp_memory_copy(uint64_t address, void *out, size_t size);

/* Zeroed pages from mmap, or NULL. */
void *usp_memory_map(size_t size);

/* Maps `size` bytes into `*slot` unless they are there already, and returns them, or NULL. */
void *usp_memory_map_once(void *_Atomic *slot, size_t size);
