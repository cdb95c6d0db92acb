/* Room to work in. A few are kept for reuse, and the rest go back to the kernel. */
#include "report/scratch.h"

#include <errno.h>
#include <stdatomic.h>

#include "capture/memory.h"

enum { KEPT = 8 };

static struct scratch *_Atomic kept[KEPT];

struct scratch *usp_scratch_take(void)
{
    for (size_t i = 0; i < KEPT; i++) {
        struct scratch *scratch = atomic_exchange(&kept[i], NULL);
        if (scratch)
            return scratch;
    }
    struct scratch *scratch = usp_memory_map(sizeof *scratch);
    if (!scratch)
        errno = ENOMEM;
    return scratch;
}

void usp_scratch_give_back(struct scratch *scratch)
{
    int error = errno;
    usp_namer_release(&scratch->namer);
    scratch->namer.nameless = false;
    for (size_t i = 0; i < KEPT && scratch; i++)
        scratch = atomic_exchange(&kept[i], scratch);
    if (scratch)
        usp_memory_unmap(scratch, sizeof *scratch);
    errno = error;
}
