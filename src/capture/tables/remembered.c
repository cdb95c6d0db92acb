/* Making a thread's remembered stack. */
#include "capture/tables/remembered.h"

SIGNAL_SAFE_TLS struct remembered *usp_remembered;

_Static_assert(sizeof(struct remembered) + THREAD_BLOCK_OVERHEAD <= 16 << 10, "16 KiB a thread");

struct remembered *usp_remembered_create(void)
{
    static struct thread_pool pool = {.block_size = sizeof(struct remembered)};
    struct remembered *remembered = usp_thread_pool_claim(&pool);
    if (!remembered)
        return NULL;
    remembered->held = false;
    remembered_forget(remembered);
    atomic_signal_fence(memory_order_seq_cst);
    usp_remembered = remembered;
    return remembered;
}
