/* Copies stacks, and what names them, to the shared table. */
#pragma once

#include <stdint.h>

/* The stack's modules must be loaded, unless it was published before. Does nothing for id 0. */
void usp_heap_publish_stack(uint32_t id);
