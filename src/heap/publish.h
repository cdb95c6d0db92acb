/* Copies stacks, and what names them, to the shared table. */
#pragma once

#include <stdint.h>

/* A frame word that stands for a line of interpreted code in this process. 0 if there is no room.
 */
uint64_t usp_heap_publish_place(const char *function, const char *file, uint32_t line);

/* The stack's modules must be loaded, unless it was published before. Does nothing for id 0. */
void usp_heap_publish_stack(uint32_t id);
