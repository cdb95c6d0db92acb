/* Making a thread's remembered stack, and adding frames to it. */
#include "capture/remembered.h"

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

static bool merge_modules(struct module_list *kept, const struct module_list *fresh)
{
    for (unsigned i = 0; i < fresh->count; i++) {
        unsigned at = 0;
        while (at < kept->count && kept->modules[at].record != fresh->modules[i].record)
            at++;
        if (at == REMEMBERED_MODULES)
            return false;
        if (at == kept->count)
            kept->modules[kept->count++] = fresh->modules[i];
    }
    return true;
}

void usp_remembered_prepend(struct remembered *remembered, const struct fresh_span *span,
                            const struct module_list *modules)
{
    if (span->start == span->end || !merge_modules(&remembered->modules, modules))
        return;
    struct trail *kept = &remembered->kept;
    const struct trail *fresh = &remembered->fresh;
    size_t first = remembered->first;
    remembered->first_id = remembered->first_id > first ? remembered->first_id : first;
    for (size_t from = span->end, start = span->start; from > start && first > 0;) {
        uint8_t in_ring = --from;
        int32_t sp = fresh->sps[in_ring];
        kept->words[--first] = fresh->words[in_ring];
        kept->sps[first] = sp;
        if (!NATIVE_RA_OFFSET)
            kept->ra_offsets[first] = fresh->ra_offsets[in_ring];
        remembered->frame_by_sp[remembered_sp_hash(sp)] = first;
    }
    remembered->first = first;

    size_t first_use = remembered->first_fp_use;
    for (size_t from = span->fp_use_count; from > 0 && first_use > 0;) {
        uint8_t in_ring = --from;
        if (fresh->fps[in_ring] < usp_own_stack.top + kept->sps[first])
            break;
        kept->fps[--first_use] = fresh->fps[in_ring];
        kept->fp_slots[first_use] = fresh->fp_slots[in_ring];
    }
    remembered->first_fp_use = first_use;
}
