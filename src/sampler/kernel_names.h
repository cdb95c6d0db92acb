/* Names for kernel addresses, from /proc/kallsyms. That takes a while to read, so a thread does. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct kernel_names *kernel_names_new(void);
void kernel_names_free(struct kernel_names *names);

/* Waits until they are read. NULL if the kernel hides its addresses, or no function is there. */
const char *kernel_names_find(struct kernel_names *names, uint64_t address);

/* After a look-up: whether there are any. */
bool kernel_names_known(const struct kernel_names *names);
