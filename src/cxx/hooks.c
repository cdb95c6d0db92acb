/* libunspool-cxx: records the stack of each C++ exception as the runtime allocates it.
 *
 * 1. The program is linked with --wrap, which reaches its own throws and a static runtime's. The
 *    weak definition reaches those of shared libraries, and yields to a static runtime's.
 * 2. Either hook calls unspool_exception_record itself, which leaves out exactly one frame.
 */
#include <dlfcn.h>
#include <stdatomic.h>

#include <unspool/report.h>

#define ALLOCATE "__cxa_allocate_exception"
#define EXPORTED __attribute__((visibility("default")))

typedef void *allocate_fn(size_t size);

static allocate_fn *runtimes_allocate(void)
{
    static allocate_fn *_Atomic next;
    allocate_fn *found = atomic_load_explicit(&next, memory_order_relaxed);
    if (!found)
        next = found = (allocate_fn *)dlsym(RTLD_NEXT, ALLOCATE);
    return found;
}

static void *interpose(size_t size) __asm__("unspool_allocate_exception");
static void *interpose(size_t size)
{
    void *object = runtimes_allocate()(size);
    unspool_exception_record(object);
    return object;
}

EXPORTED allocate_fn allocate __asm__(ALLOCATE)
    __attribute__((weak, alias("unspool_allocate_exception")));
EXPORTED allocate_fn real_allocate __asm__("__real_" ALLOCATE);
EXPORTED allocate_fn wrap_allocate __asm__("__wrap_" ALLOCATE);

void *wrap_allocate(size_t size)
{
    allocate_fn *volatile real = real_allocate; /* the compiler can't know that they may be one */
    void *object = (real == interpose ? runtimes_allocate() : real)(size);
    unspool_exception_record(object);
    return object;
}
