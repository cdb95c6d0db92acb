/* One capture by tables, through its three layers. Private to this folder.
 *
 * The common frame costs a look in the rule cache and one read of the stack, in run_cached().
 * Whatever that can't do, one frame at a time, is the walker's job.
 */
#pragma once

#include "capture/capture.h"
#include "capture/recall.h"

struct capture_request {
    any_word *frames;
    size_t capacity;
    uint64_t word_mask; /* applied to each frame word stored */
    size_t skip;
    bool without_cache;
    struct remembered *remembered; /* held by the caller; may be NULL */
};

struct capture_result {
    uint32_t count;
    uint16_t remembered_count; /* how many of the outermost frames, if whole, are remembered now */
    uint8_t end;
};

#define WORD_MASK_PC  (FRAME_INTERRUPTED - 1)
#define WORD_MASK_ALL UINT64_MAX

/* Stores a frame word, unless it is to be skipped. False if there is no room. */
static inline bool capture_store(struct capture_request *request, struct capture_result *result,
                                 uint64_t word)
{
    if (request->skip) {
        request->skip--;
    } else if (result->count == request->capacity) {
        result->end = UNSPOOL_END_FULL;
        return false;
    } else {
        request->frames[result->count++] = word & request->word_mask;
    }
    return true;
}

static inline struct frame first_frame(const struct caller *caller, const void *ucontext)
{
    if (!ucontext)
        return (struct frame){.pc = caller->pc, .sp = caller->sp, .fp = caller->fp};
    const struct arch *arch = NATIVE_ARCH;
    const any_word *words = ucontext;
    return (struct frame){.pc = words[arch->ucontext_word[arch->pc]],
                          .sp = words[arch->ucontext_word[arch->sp]],
                          .fp = words[arch->ucontext_word[arch->fp]],
                          .lr = words[arch->ucontext_word[arch->ra]],
                          .interrupted = true};
}

/* Starts from `ucontext`, or if that is NULL from `caller`. */
struct capture_result usp_capture_walk(const struct capture_request *request,
                                       const struct caller *caller, const void *ucontext);

static inline struct capture_result result_of_recall(size_t before, size_t recalled,
                                                     size_t capacity)
{
    if (before + recalled > capacity)
        return (struct capture_result){capacity, 0, UNSPOOL_END_FULL};
    return (struct capture_result){before + recalled, recalled, UNSPOOL_END_WHOLE};
}

/* usp_capture_walk from a caller, with a short cut for when the last capture started there too. */
static inline __attribute__((always_inline)) struct capture_result
capture_from_caller(struct remembered *remembered, const struct caller *caller, any_word *frames,
                    size_t capacity, uint64_t word_mask)
{
    if (remembered && remembered_starts_at(remembered, caller->pc, caller->sp)) {
        size_t recalled = remembered_recall(remembered, caller->fp, frames, capacity, word_mask);
        if (recalled)
            return result_of_recall(0, recalled, capacity);
    }
    struct capture_request request = {frames, capacity, word_mask, .remembered = remembered};
    return usp_capture_walk(&request, caller, NULL);
}
