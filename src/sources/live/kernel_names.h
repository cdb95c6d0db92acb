/* Names for kernel addresses, from the kernel's own table of symbols.
 *
 * Listing that through /proc/kallsyms takes more CPU than the rest of a short recording, so a
 * thread does it. With eBPF, the kernel is asked about each address instead.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `namer` is a descriptor of the eBPF program name_address, which must outlive this; or -1. */
struct kernel_names *kernel_names_new(int namer);
void kernel_names_free(struct kernel_names *names);

/* Waits until they are read. NULL if the kernel hides its addresses, or no function is there. */
const char *kernel_names_find(struct kernel_names *names, uint64_t address);

/* After a look-up: whether there are any. */
bool kernel_names_known(const struct kernel_names *names);
