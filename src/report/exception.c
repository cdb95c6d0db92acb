/* Keeps a stack id with each C++ exception, and describes one without a C++ runtime of our own. */
#include "report/exception.h"

#include <stdatomic.h>

#include <unspool/report.h>

#include "capture/capture.h"
#include "capture/stack_table.h"

/* The runtime's header lies just before the object. Its second 32 bits are unused in both: they
 * pad libstdc++'s reference count, and are half of libc++abi's reserved word. Both clear them. */
enum {
    HEADER_SIZE = sizeof(void *) == 8 ? 128 : 96,
    UNWIND_HEADER_SIZE = 32,
    GNU_UNWIND_HEADER = HEADER_SIZE - 16 - UNWIND_HEADER_SIZE, /* in a __cxa_exception */
    LLVM_UNWIND_HEADER = HEADER_SIZE - UNWIND_HEADER_SIZE,
    MAX_INHERITANCE_DEPTH = 32,
};

/* An id means something only to the copy of this library that made it. */
static _Atomic bool records_stacks;

static uint32_t *stack_slot(const void *object)
{
    return (uint32_t *)((char *)object - HEADER_SIZE) + 1;
}

CAPTURE_ENTRY void unspool_exception_record(void *object)
{
    struct stack_node hook = {0};
    usp_stack_table_get(usp_stack_id_from(&THIS_CALLER()), &hook);
    *stack_slot(object) = hook.caller;
    if (!atomic_load_explicit(&records_stacks, memory_order_relaxed))
        records_stacks = true;
}

uint32_t unspool_exception_stack(const void *object)
{
    return object && records_stacks ? *stack_slot(object) : 0;
}

/* std::type_info, and the two kinds of it that have base classes. */
struct type {
    const struct type *const *vtable;
    const char *name;
    union {
        const struct type *only_base;
        struct {
            unsigned flags, count;
        };
    };
};

struct base {
    const struct type *type;
    long offset_and_flags;
};

enum { BASE_IS_VIRTUAL = 1, BASE_OFFSET_SHIFT = 8 };

/* The part of the object that is a std::exception, or NULL. */
static const char *as_std_exception(const char *object, const struct type *type, unsigned depth)
{
    const char *kind = type->vtable[-1]->name;
    if (strcmp(type->name, "St9exception") == 0)
        return object;
    if (depth == MAX_INHERITANCE_DEPTH)
        return NULL;
    if (strstr(kind, "__si_class_type_info"))
        return as_std_exception(object, type->only_base, depth + 1);
    const struct base *bases = (const struct base *)(&type->count + 1);
    for (unsigned i = 0; strstr(kind, "__vmi_class_type_info") && i < type->count; i++) {
        long offset = bases[i].offset_and_flags >> BASE_OFFSET_SHIFT;
        if (bases[i].offset_and_flags & BASE_IS_VIRTUAL)
            offset = *(const long *)(*(const char *const *)object + offset);
        const char *found = as_std_exception(object + offset, bases[i].type, depth + 1);
        if (found)
            return found;
    }
    return NULL;
}

/* The class is a vendor and a language, and then 1 if it only refers to another exception. */
static const char *object_of(const char *header, size_t unwind_header, const char *vendor,
                             size_t primary)
{
    uint64_t class, wanted = 0;
    memcpy(&class, header + unwind_header, sizeof class);
    while (*vendor)
        wanted = (wanted | (uint8_t)*vendor++) << 8;
    if ((class & ~1ULL) != wanted)
        return NULL;
    return class & 1 ? ((const char *const *)header)[primary]
                     : header + unwind_header + UNWIND_HEADER_SIZE;
}

extern const char **exception_globals(void) __asm__("__cxa_get_globals") __attribute__((weak));
extern const struct type *exception_type(void) __asm__("__cxa_current_exception_type")
    __attribute__((weak));

bool usp_current_exception(struct thrown *thrown)
{
    enum { WHAT = 2 }; /* in the vtable, after the destructors */
    const char *header = exception_globals && exception_type ? *exception_globals() : NULL;
    const char *object = header ? object_of(header, GNU_UNWIND_HEADER, "GNUCC++", 0) : NULL;
    if (header && !object)
        object = object_of(header, LLVM_UNWIND_HEADER, "CLNGC++", sizeof(void *) == 8);
    if (!object)
        return false;
    const struct type *type = exception_type();
    *thrown =
        (struct thrown){type->name + (*type->name == '*'), NULL, unspool_exception_stack(object)};
    const char *base = as_std_exception(object, type, 0);
    if (base)
        thrown->what = (*(const char *(*const *const *)(const void *))base)[WHAT](base);
    return true;
}
