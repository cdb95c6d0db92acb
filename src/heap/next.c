/* Finds the allocator, at the first call of any hook. A process has one thread until then, since
 * starting another allocates.
 */
#include "heap/next.h"

#include <dlfcn.h>

#include "capture/module.h"

struct next usp_heap_next;

#define FIND_NEXT(name) (next->name = (__typeof__(next->name))dlsym(RTLD_NEXT, #name))

bool usp_heap_find_next(void)
{
    static bool is_searching;
    if (is_searching)
        return false;
    is_searching = true;
    struct next *next = &usp_heap_next;
    FIND_NEXT(malloc);
    FIND_NEXT(valloc);
    FIND_NEXT(pvalloc);
    FIND_NEXT(calloc);
    FIND_NEXT(memalign);
    FIND_NEXT(aligned_alloc);
    FIND_NEXT(realloc);
    FIND_NEXT(posix_memalign);
    FIND_NEXT(free);
    FIND_NEXT(mmap);
    FIND_NEXT(munmap);
    FIND_NEXT(mremap);
    struct module module;
    if (usp_module_find((uintptr_t)next->malloc, &module)) {
        next->start = module.start;
        next->end = module.end;
    }
    next->is_found = true;
    return true;
}
