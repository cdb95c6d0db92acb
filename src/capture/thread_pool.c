/* An append-only list of blocks, tagged with their owners' process and thread ids. */
#include "capture/thread_pool.h"

#include <stdbool.h>

#include "capture/memory.h"
#include "capture/syscall.h"

/* Each check is a system call. Checking this many, round-robin, keeps at most about one block in
 * eight idle, however many threads there are. */
enum { CHECKS_PER_CLAIM = 8 };

enum { PID_LIMIT = 1 << 22, ADVICE_WIPE_ON_FORK = 18 };

struct thread_block {
    struct thread_block *older;
    _Atomic uint64_t owner; /* | fork generation:10 | pid:22 | tid:32 | */
    _Alignas(THREAD_BLOCK_OVERHEAD) unsigned char contents[];
};

/* A child in a new pid namespace may have its parent's pid. It never has its generation. */
static uint64_t fork_generation(void)
{
    static void *_Atomic page;
    static _Atomic uint32_t latest;
    _Atomic uint32_t *generation = usp_memory_map_once(&page, MEMORY_PAGE_SIZE);
    if (generation && !atomic_load(generation)) {
        QUIET_SYSCALL(SYS_madvise, (long)generation, MEMORY_PAGE_SIZE, ADVICE_WIPE_ON_FORK);
        atomic_compare_exchange_strong(generation, &(uint32_t){0},
                                       atomic_fetch_add(&latest, 1) + 1);
    }
    return generation ? atomic_load(generation) : 0;
}

static bool take_if_abandoned(struct thread_block *block, uint64_t claimant)
{
    uint64_t owner = atomic_load(&block->owner);
    return owner >> 32 == claimant >> 32 &&
           QUIET_SYSCALL(SYS_tgkill, (owner >> 32) % PID_LIMIT, (uint32_t)owner, 0) == -ESRCH &&
           atomic_compare_exchange_strong(&block->owner, &owner, claimant);
}

static struct thread_block *reuse(struct thread_pool *pool, uint64_t claimant)
{
    struct thread_block *block = atomic_load(&pool->next_to_check);
    for (int i = 0; i < CHECKS_PER_CLAIM; i++, block = block->older) {
        block = block ? block : atomic_load(&pool->newest);
        if (!block)
            return NULL;
        atomic_store(&pool->next_to_check, block->older);
        if (take_if_abandoned(block, claimant))
            return block;
    }
    return NULL;
}

void *usp_thread_pool_claim(struct thread_pool *pool)
{
    long pid = QUIET_SYSCALL(SYS_getpid, 0), tid = QUIET_SYSCALL(SYS_gettid, 0);
    if (pid <= 0 || tid <= 0)
        return NULL;
    uint64_t claimant = (fork_generation() * PID_LIMIT + pid) << 32 | tid;
    struct thread_block *block = reuse(pool, claimant);
    if (block)
        return block->contents;

    block = usp_memory_map(sizeof *block + pool->block_size);
    if (!block)
        return NULL;
    atomic_init(&block->owner, claimant);
    block->older = atomic_load(&pool->newest);
    while (!atomic_compare_exchange_weak(&pool->newest, &block->older, block))
        continue;
    return block->contents;
}

void *usp_thread_pool_next(struct thread_pool *pool, void *block)
{
    struct thread_block *next =
        block ? ((struct thread_block *)block - 1)->older : atomic_load(&pool->newest);
    return next ? next->contents : NULL;
}
