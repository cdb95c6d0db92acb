/* The rarer outcomes of a comparison: a short buffer, a flagged frame, a difference, a dlclose. */
#include "capture/recall.h"

bool usp_remembered_modules_are_loaded(struct remembered *remembered)
{
    struct module_list *list = &remembered->modules;
    uint64_t sp = usp_own_stack.top + remembered->kept.sps[remembered->first];
    for (unsigned i = 0; i < list->count;) {
        if (list->modules[i].outermost_sp < sp) {
            list->modules[i] = list->modules[--list->count];
        } else if (!module_record_is_loaded(list->modules[i++].record)) {
            remembered_forget(remembered);
            return false;
        }
    }
    return true;
}

/* Whether the frames that fill the room are live, and the one after, which shows that the stack
 * goes on. */
static bool fill_if_live(const struct remembered *remembered, uint64_t fp, any_word *frames,
                         size_t room)
{
    const struct trail *kept = &remembered->kept;
    uint64_t top = usp_own_stack.top;
    size_t past = remembered->first + room, uses_end = REMEMBERED_FRAMES;
    while (uses_end > remembered->first_fp_use && kept->fps[uses_end - 1] >= top + kept->sps[past])
        uses_end--;
    return live_word(kept, RETURN_ADDRESSES, top, past) == kept->words[past] &&
           copy_if_live(remembered, fp, frames, room, uses_end);
}

size_t usp_remembered_recall_slowly(struct remembered *remembered, uint64_t fp, any_word *frames,
                                    size_t room, uint64_t word_mask)
{
    const struct trail *kept = &remembered->kept;
    uint64_t top = usp_own_stack.top;
    size_t first = remembered->first, count = REMEMBERED_FRAMES - first;
    if (count <= room && !remembered->whole) {
        remembered_forget(remembered);
        return 0;
    }
    /* A module may only be looked at once it is known to be on the live stack, or another thread
     * could be unloading it. So with modules, every frame is compared. */
    if (room && count > room && !remembered->modules.count &&
        fill_if_live(remembered, fp, frames, room))
        return room + 1;

    for (size_t index = first, use = remembered->first_fp_use; index < REMEMBERED_FRAMES; index++) {
        bool live = index == first || live_word(kept, RETURN_ADDRESSES, top, index) ==
                                          frame_word_pc(kept->words[index]);
        if (use < REMEMBERED_FRAMES && kept->fps[use] < top + kept->sps[index]) {
            live &=
                kept->fps[use] ==
                (takes_live_fp(remembered, use) ? fp : live_word(kept, FRAME_POINTERS, top, use));
            use++;
        }
        if (!live) {
            remembered_forget_before(remembered, index);
            return 0;
        }
        if (index - first < room)
            frames[index - first] = kept->words[index] & word_mask;
    }
    if (!usp_remembered_modules_are_loaded(remembered))
        return 0;
    return count <= room ? count : room + 1;
}
