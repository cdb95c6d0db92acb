/* Stacks for the handler to run on when a thread has used up its own. */
#include <sys/auxv.h>
#include <sys/mman.h>

#include "capture/thread_pool.h"
#include "report/crash.h"

/* The program's own SIGSEGV handler runs here too. Only the pages that get used cost memory. */
enum { BLOCK_SIZE = (512 << 10) - THREAD_BLOCK_OVERHEAD };

static struct thread_pool stacks = {.block_size = BLOCK_SIZE};

int usp_crash_prepare_thread(void)
{
    stack_t current;
    if (sigaltstack(NULL, &current) != 0)
        return -1;
    if (!(current.ss_flags & SS_DISABLE))
        return 0;
    uintptr_t block = (uintptr_t)usp_thread_pool_claim(&stacks), page = getauxval(AT_PAGESZ);
    if (!block) {
        errno = ENOMEM;
        return -1;
    }
    uintptr_t guard = (block + page - 1) & -page, bottom = guard + page;
    if (mprotect((void *)guard, page, PROT_NONE) != 0)
        return -1;
    return sigaltstack(&(stack_t){.ss_sp = (void *)bottom, .ss_size = block + BLOCK_SIZE - bottom},
                       NULL);
}
