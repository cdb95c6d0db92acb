/* The hooks for C++'s operators new and delete, by their mangled names.
 *
 * A C++ library's operators end in malloc and free, by way of any that the program has replaced, so
 * they are only passed on. An allocator's own operators would bypass the hooks, so malloc and free
 * stand in for them, until memory runs out and it is time for the new-handler or an exception.
 */
#include <dlfcn.h>

#include "heap/count.h"

/* The arguments after the first are sizes, alignments and references, which one type passes on. */
typedef void *operator_fn(uintptr_t first, uintptr_t second, uintptr_t third);

struct cxx_operator {
    const char *name;
    const char *base; /* the operator that the standard's default one calls, if any */
    operator_fn *_Atomic pass_to;
    _Atomic bool is_found;
};

static operator_fn *look_up(void *scope, const char *name)
{
    operator_fn *found = (operator_fn *)dlsym(scope, name);
    if (!found) {
        /* The first call takes the message, and the second frees it. */
        dlerror();
        dlerror();
    }
    return found;
}

static bool is_ours(const void *code)
{
    Dl_info theirs, ours;
    return dladdr(code, &theirs) && dladdr((void *)is_ours, &ours) &&
           theirs.dli_fbase == ours.dli_fbase;
}

static __attribute__((noinline)) void find(struct cxx_operator *cxx)
{
    bool was_inside = hook_enter();
    has_next();
    operator_fn *next = look_up(RTLD_NEXT, cxx->name);
    /* The C++ library came in by dlopen, out of our sight. */
    if (!next && cxx->base) {
        next = look_up(RTLD_DEFAULT, cxx->base);
        next = is_ours((void *)next) ? NULL : next;
    }
    cxx->pass_to = is_in_allocator((void *)next) ? NULL : next;
    cxx->is_found = true;
    hook_leave(was_inside);
}

static inline operator_fn *pass_to(struct cxx_operator *cxx)
{
    if (__builtin_expect(!cxx->is_found, false))
        find(cxx);
    return cxx->pass_to;
}

/* The operator that the caller would have had. */
static __attribute__((noinline)) operator_fn *original(const char *name, const void *caller)
{
    bool was_inside = hook_enter();
    operator_fn *found = look_up(RTLD_NEXT, name);
    Dl_info info;
    const char *libraries[] = {dladdr(caller, &info) ? info.dli_fname : NULL, "libstdc++.so.6"};
    for (size_t i = 0; i < 2 && (!found || is_ours((void *)found)); i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
        found = library ? look_up(library, name) : NULL;
    }
    hook_leave(was_inside);
    if (!found)
        abort();
    return found;
}

static CAPTURE_ENTRY void *allocate(size_t size, uintptr_t second, uintptr_t third,
                                    const char *name, bool is_aligned)
{
    bool passes = passes_uncounted(size), was_inside = hook_enter();
    void *block = is_aligned ? usp_heap_next.memalign(second, size) : usp_heap_next.malloc(size);
    if (passes)
        hook_leave(was_inside);
    else
        usp_heap_count_allocation(block, size, &THIS_CALLER(), was_inside);
    return block ? block : original(name, __builtin_return_address(0))(size, second, third);
}

/* Looking it up at its first call could take the loader's lock at a bad time, or clear the error
 * that the program is about to ask dlerror for. So only earlier constructors do that. */
#define OPERATOR(symbol, base_symbol, otherwise)                                       \
    static struct cxx_operator cxx##symbol = {.name = #symbol, .base = (base_symbol)}; \
    __attribute__((constructor)) static void prepare##symbol(void)                     \
    {                                                                                  \
        pass_to(&cxx##symbol);                                                         \
    }                                                                                  \
    INTERPOSED operator_fn hook##symbol __asm__(#symbol);                              \
    void *hook##symbol(uintptr_t first, uintptr_t second, uintptr_t third)             \
    {                                                                                  \
        operator_fn *next = pass_to(&cxx##symbol);                                     \
        return next ? next(first, second, third) : (otherwise);                        \
    }

#define NEW(symbol, base, is_aligned) \
    OPERATOR(symbol, base, allocate(first, second, third, #symbol, is_aligned))
#define DELETE(symbol, base) OPERATOR(symbol, base, (release((void *)first), NULL))

NEW(_Znwm, NULL, false)
NEW(_Znam, "_Znwm", false)
NEW(_ZnwmRKSt9nothrow_t, "_Znwm", false)
NEW(_ZnamRKSt9nothrow_t, "_Znwm", false)
NEW(_ZnwmSt11align_val_t, NULL, true)
NEW(_ZnamSt11align_val_t, "_ZnwmSt11align_val_t", true)
NEW(_ZnwmSt11align_val_tRKSt9nothrow_t, "_ZnwmSt11align_val_t", true)
NEW(_ZnamSt11align_val_tRKSt9nothrow_t, "_ZnwmSt11align_val_t", true)

DELETE(_ZdlPv, NULL)
DELETE(_ZdaPv, "_ZdlPv")
DELETE(_ZdlPvm, "_ZdlPv")
DELETE(_ZdaPvm, "_ZdlPv")
DELETE(_ZdlPvRKSt9nothrow_t, "_ZdlPv")
DELETE(_ZdaPvRKSt9nothrow_t, "_ZdlPv")
DELETE(_ZdlPvSt11align_val_t, NULL)
DELETE(_ZdaPvSt11align_val_t, "_ZdlPvSt11align_val_t")
DELETE(_ZdlPvmSt11align_val_t, "_ZdlPvSt11align_val_t")
DELETE(_ZdaPvmSt11align_val_t, "_ZdlPvSt11align_val_t")
DELETE(_ZdlPvSt11align_val_tRKSt9nothrow_t, "_ZdlPvSt11align_val_t")
DELETE(_ZdaPvSt11align_val_tRKSt9nothrow_t, "_ZdlPvSt11align_val_t")
