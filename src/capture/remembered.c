/* Comparing remembered frames with the live stack, and adding to them. */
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

static inline uint64_t live_return_address(const struct trail *kept, uint64_t top, size_t index)
{
    uint64_t ra_offset = NATIVE_RA_OFFSET ? NATIVE_RA_OFFSET : kept->ra_offsets[index - 1];
    return memory_peek_word(top + kept->sps[index] - ra_offset) & native_pc_mask();
}

/* Copies frames from `index` up to `end` while they are live, and returns where that stopped. No
 * load here depends on another frame's, which is why this beats a chain of frame pointers. */
static inline size_t copy_while_live(const struct trail *kept, uint64_t top, size_t index,
                                     size_t end, any_word *out, uint64_t word_mask)
{
    while (index < end) {
        for (; index + 4 <= end; index += 4, out += 4) {
            uint64_t difference = 0;
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++) {
                uint64_t live = live_return_address(kept, top, index + i);
                difference |= live ^ kept->words[index + i];
                out[i] = live;
            }
            if (__builtin_expect(difference != 0, 0))
                break;
        }
        /* The remainder, and any frame whose word has a flag. */
        for (size_t stop = index + 4 < end ? index + 4 : end; index < stop; index++) {
            if (live_return_address(kept, top, index) != frame_word_pc(kept->words[index]))
                return index;
            *out++ = kept->words[index] & word_mask;
        }
    }
    return index;
}

static size_t skip_while_live(const struct trail *kept, uint64_t top, size_t index, size_t end)
{
    while (index < end &&
           live_return_address(kept, top, index) == frame_word_pc(kept->words[index]))
        index++;
    return index;
}

static size_t forget_before(struct remembered *remembered, size_t index)
{
    remembered->first = index;
    return 0;
}

/* Returns the first use below `sp_end` whose fp has changed, or NULL. */
static inline const struct fp_use *changed_fp_use(struct remembered *remembered, uint64_t top,
                                                  const struct join *join, int32_t sp_end)
{
    int32_t sp = remembered->kept.sps[join->index];
    struct fp_use *use = &remembered->kept.fp_uses[remembered->first_fp_use];
    const struct fp_use *end = &remembered->kept.fp_uses[REMEMBERED_FRAMES];
    while (use < end && use->fp < sp)
        use++;
    remembered->first_fp_use = use - remembered->kept.fp_uses;
    while (use < end && end[-1].fp >= sp_end)
        end--;

    if (use < end && use->slot < sp) {
        if (join->fp != top + use->fp)
            return use;
        use++;
    }
#pragma GCC unroll 4
    for (; use < end; use++)
        if (__builtin_expect(memory_peek_word(top + use->slot) - top != (uint64_t)use->fp, 0))
            return use;
    return NULL;
}

static bool modules_are_loaded(struct module_list *list, uint64_t sp)
{
    for (unsigned i = 0; i < list->count;) {
        if (list->modules[i].outermost_sp < sp)
            list->modules[i] = list->modules[--list->count];
        else if (!module_record_is_loaded(list->modules[i++].record))
            return false;
    }
    return true;
}

size_t usp_remembered_recall(struct remembered *remembered, const struct join *join,
                             any_word *frames, size_t room)
{
    struct trail *kept = &remembered->kept;
    uint64_t top = usp_own_stack.top;
    size_t first = join->index, count = REMEMBERED_FRAMES - first;
    if (count <= room && !remembered->whole)
        return forget_before(remembered, REMEMBERED_FRAMES);

    /* One frame past the room shows that the stack goes on. But a module may only be looked at if
     * it is on the live stack, or another thread could be unloading it. */
    size_t stored_end = first + (count < room ? count : room);
    count = count <= room ? count : room + 1;
    size_t end = remembered->modules.count ? REMEMBERED_FRAMES : first + count;
    size_t live_end = first + 1;
    if (room) {
        frames[0] = kept->words[first] & join->word_mask;
        live_end = copy_while_live(kept, top, live_end, stored_end, frames + 1, join->word_mask);
    }
    live_end = skip_while_live(kept, top, live_end, end);
    if (live_end < end)
        return forget_before(remembered, live_end);

    const struct fp_use *changed = changed_fp_use(remembered, top, join, kept->sps[end - 1]);
    if (changed) {
        while (first < REMEMBERED_FRAMES && kept->sps[first] <= changed->fp)
            first++;
        return forget_before(remembered, first);
    }
    if (!modules_are_loaded(&remembered->modules, top + kept->sps[first]))
        return forget_before(remembered, REMEMBERED_FRAMES);

    struct fp_use *use = &kept->fp_uses[remembered->first_fp_use];
    if (remembered->first_fp_use < REMEMBERED_FRAMES && use->slot < kept->sps[first])
        use->slot = join->fp_slot;
    remembered->first = first;
    return count;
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

void usp_remembered_prepend(struct remembered *remembered, struct fresh_span span,
                            const struct module_list *modules)
{
    if (span.start == span.end || !merge_modules(&remembered->modules, modules))
        return;
    struct trail *kept = &remembered->kept;
    const struct trail *fresh = &remembered->fresh;
    size_t first = remembered->first;
    for (size_t from = span.end; from > span.start && first > 0;) {
        uint8_t in_ring = --from;
        int32_t sp = fresh->sps[in_ring];
        kept->words[--first] = fresh->words[in_ring];
        kept->sps[first] = sp;
        if (!NATIVE_RA_OFFSET)
            kept->ra_offsets[first] = fresh->ra_offsets[in_ring];
        remembered->ids[first] = 0;
        remembered->frame_by_sp[remembered_sp_hash(sp)] = first;
    }
    remembered->first = first;

    size_t first_use = remembered->first_fp_use;
    for (size_t from = span.fp_use_count; from > 0 && first_use > 0;) {
        struct fp_use use = fresh->fp_uses[(uint8_t)--from];
        if (use.fp < kept->sps[first])
            break;
        kept->fp_uses[--first_use] = use;
    }
    remembered->first_fp_use = first_use;
}
