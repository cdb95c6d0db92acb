/* The allocator that the hooks stand in front of: whichever the program would have used. */
#pragma once

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "heap/process.h"

#define INTERPOSED __attribute__((visibility("default")))

struct next {
    bool is_found;
    uint64_t start, end; /* of the allocator's module */
    __typeof__(malloc) *malloc, *valloc, *pvalloc;
    __typeof__(calloc) *calloc, *memalign, *aligned_alloc;
    __typeof__(realloc) *realloc;
    __typeof__(posix_memalign) *posix_memalign;
    __typeof__(free) *free;
    __typeof__(mmap) *mmap;
    __typeof__(munmap) *munmap;
    __typeof__(mremap) *mremap;
};

extern HIDDEN struct next usp_heap_next;

/* False when it is dlsym itself that allocates, which copes with a refusal. */
bool usp_heap_find_next(void);

static inline bool has_next(void)
{
    return __builtin_expect(usp_heap_next.is_found, true) || usp_heap_find_next();
}

static inline bool is_in_allocator(const void *code)
{
    return (uintptr_t)code - usp_heap_next.start < usp_heap_next.end - usp_heap_next.start;
}
