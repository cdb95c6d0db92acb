/* Comparing the remembered stack with the live one. Inline, as this is most of a warm capture. */
#pragma once

#include "capture/remembered.h"

/* The two kinds of word that are compared with the live stack. */
enum check { RETURN_ADDRESSES, FRAME_POINTERS };

static inline uint64_t live_word(const struct trail *kept, enum check check, uint64_t top,
                                 size_t index)
{
    if (check == FRAME_POINTERS)
        return memory_peek_word(top + kept->fp_slots[index]);
    return memory_peek_word(top + trail_return_slot(kept, index)) & native_pc_mask();
}

static inline __attribute__((always_inline)) word_pair
compare_pair(const struct trail *kept, enum check check, uint64_t top, size_t index, any_word *out)
{
    word_pair live = {live_word(kept, check, top, index), live_word(kept, check, top, index + 1)};
    if (check == RETURN_ADDRESSES)
        *(word_pair *)out = live;
    return live ^ *(const word_pair *)&(check == FRAME_POINTERS ? kept->fps : kept->words)[index];
}

/* Nonzero unless `count` words from `first` on are all live. Copies return addresses to `out`. No
 * load here depends on another frame's, which is why this beats a chain of frame pointers. */
static inline __attribute__((always_inline)) word_pair compare(const struct trail *kept,
                                                               enum check check, uint64_t top,
                                                               size_t first, size_t count,
                                                               any_word *out)
{
    word_pair difference = {0};
    if (count < 4) {
        for (size_t i = 0; i < count; i++) {
            uint64_t live = live_word(kept, check, top, first + i);
            if (check == RETURN_ADDRESSES)
                out[i] = live;
            difference[0] |= live ^ (check == FRAME_POINTERS ? kept->fps : kept->words)[first + i];
        }
        return difference;
    }
    /* From the far end, so that one index serves. The last four overlap those before. */
    for (size_t i = count; i > 4; i -= 4)
        difference |= compare_pair(kept, check, top, first + i - 4, out + i - 4) |
                      compare_pair(kept, check, top, first + i - 2, out + i - 2);
    difference |= compare_pair(kept, check, top, first, out) |
                  compare_pair(kept, check, top, first + 2, out + 2);
    return difference;
}

/* Whether the first `count` frames and the fps up to `uses_end` are live, and have no flags. */
static inline __attribute__((always_inline)) bool copy_if_live(const struct remembered *remembered,
                                                               uint64_t fp, any_word *frames,
                                                               size_t count, size_t uses_end)
{
    const struct trail *kept = &remembered->kept;
    uint64_t top = usp_own_stack.top;
    size_t first = remembered->first, use = remembered->first_fp_use;
    word_pair difference = {kept->words[first] >> FRAME_FLAGS_SHIFT, 0};
    frames[0] = kept->words[first];
    if (use < uses_end) {
        if (takes_live_fp(remembered, use))
            difference[1] = kept->fps[use++] ^ fp;
        difference |= compare(kept, FRAME_POINTERS, top, use, uses_end - use, frames);
    }
    difference |= compare(kept, RETURN_ADDRESSES, top, first + 1, count - 1, frames + 1);
    return !(difference[0] | difference[1]);
}

/* Forgets everything unless it is so. */
bool usp_remembered_modules_are_loaded(struct remembered *remembered);

/* remembered_recall for any case, and slower. */
size_t usp_remembered_recall_slowly(struct remembered *remembered, uint64_t fp, any_word *frames,
                                    size_t room, uint64_t word_mask);

/* The live stack is at the first remembered frame, with `fp`. Compares the rest, and stores up to
 * `room` frame words, masked. Returns how many frames there are, up to `room` + 1. On a difference,
 * returns 0 and forgets the frames up to it. */
static inline __attribute__((always_inline)) size_t remembered_recall(struct remembered *remembered,
                                                                      uint64_t fp, any_word *frames,
                                                                      size_t room,
                                                                      uint64_t word_mask)
{
    size_t count = REMEMBERED_FRAMES - remembered->first;
    if (__builtin_expect(count > room || !remembered->whole ||
                             !copy_if_live(remembered, fp, frames, count, REMEMBERED_FRAMES),
                         0))
        return usp_remembered_recall_slowly(remembered, fp, frames, room, word_mask);
    return !remembered->modules.count || usp_remembered_modules_are_loaded(remembered) ? count : 0;
}
