/* Finds the thread's stack without pthread_getattr_np, which allocates and reads /proc. */
#include "capture/own_stack.h"

#include <pthread.h>
#include <sys/auxv.h>

#include "capture/memory.h"
#include "capture/syscall.h"

/* Bounds how much foreign memory a proof can touch before it fails. */
enum { MAX_STRIDE = 16 << 20 };

SIGNAL_SAFE_TLS struct own_stack usp_own_stack;

/* The kernel leaves the AT_RANDOM bytes above the first thread's frames. glibc and musl put any
 * other thread's descriptor above its frames. */
static uint64_t find_top(void)
{
    bool is_first = QUIET_SYSCALL(SYS_gettid, 0) == QUIET_SYSCALL(SYS_getpid, 0);
    return is_first ? getauxval(AT_RANDOM) : (uintptr_t)pthread_self();
}

bool usp_own_stack_reach(uint64_t sp)
{
    struct own_stack *stack = &usp_own_stack;
    if (own_stack_holds(sp))
        return true;
    if (!stack->top)
        stack->top = find_top();
    uint64_t low = memory_page_of(sp), high = stack->top - stack->proved;
    if (sp >= high || low < stack->floor || high - low > MAX_STRIDE || stack->top - low > INT32_MAX)
        return false;

    /* Upwards, since a probe below the first thread's stack would grow it. */
    for (uint64_t page = low; page < high; page += MEMORY_PAGE_SIZE) {
        if (!usp_memory_readable(page, 1)) {
            /* A wild sp may fail where the stack has yet to grow, which proves nothing. */
            stack->floor = page == low ? stack->floor : page;
            return false;
        }
    }
    stack->proved = stack->top - low;
    return true;
}
