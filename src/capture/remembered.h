/* The checked shadow stack: each thread remembers the frames of its last walk, so that the next
 * can stop at the first frame that it shares, and only compare the rest.
 *
 * 1. What is remembered is an implication, which never goes stale: from this pc and sp, if these
 *    words are still in these slots and these modules still loaded, a walk gives these frames.
 * 2. The words are all that such a walk would depend on: each return address, and each fp that a
 *    CFA was computed from. An fp that was saved further in than the join is compared with the
 *    live one instead.
 * 3. Every slot is on the thread's own stack, which is taken to stay readable. Addresses there are
 *    kept as offsets from its top.
 * 4. One capture holds this at a time. One that interrupts it does without.
 */
#pragma once

#include <unspool/base.h>

#include "arch/native.h"
#include "arch/step.h"
#include "capture/memory.h"
#include "capture/module_record.h"
#include "capture/own_stack.h"

enum {
    REMEMBERED_FRAMES = 256, /* the outermost ones. A byte indexes them. */
    REMEMBERED_MODULES = 12,
    SP_HASH_SIZE = 1024,
    FP_IN_REGISTER = INT32_MIN, /* as a slot */
};

/* Frames, innermost first. Each follows from the one before by an ordinary rule. */
struct trail {
    uint64_t words[REMEMBERED_FRAMES];
    int32_t sps[REMEMBERED_FRAMES];
    uint16_t ra_offsets[NATIVE_RA_OFFSET ? 4 : REMEMBERED_FRAMES]; /* of each frame's rule */

    /* For each frame whose CFA came from fp: that fp, and where it had been saved. An fp lies
     * within its frame, so these are sorted as the frames are. */
    uint64_t fps[REMEMBERED_FRAMES];
    int32_t fp_slots[REMEMBERED_FRAMES];
};

/* Where a frame's pc was read from. Not for the first. */
static inline int64_t trail_return_slot(const struct trail *trail, size_t index)
{
    return (int64_t)trail->sps[index] -
           (NATIVE_RA_OFFSET ? NATIVE_RA_OFFSET : trail->ra_offsets[index - 1]);
}

/* The modules on a trail that can be unloaded. */
struct module_list {
    unsigned count;
    struct listed_module {
        const struct module_record *record;
        uint64_t outermost_sp;
    } modules[REMEMBERED_MODULES];
};

struct remembered {
    bool held;
    bool whole; /* the last frame is the outermost; else what follows is unknown */
    uint32_t first, first_fp_use; /* `kept` is filled from its end */
    struct module_list modules;
    uint8_t frame_by_sp[SP_HASH_SIZE]; /* a guess, to be checked */
    struct trail kept;
    void *deep_frames; /* for stack_id.c, once a stack has needed more room than `fresh` has */
    uint32_t first_id;
    uint32_t ids[REMEMBERED_FRAMES]; /* for stack_id.c; good from first_id or first, whichever is
                                        later */

    /* A ring of the frames that the present walk has found. stack_id.c also has captures write
     * their unmasked output to its words, which puts the same word in the same place. */
    struct trail fresh;
};

extern SIGNAL_SAFE_TLS struct remembered *usp_remembered;

struct remembered *usp_remembered_create(void);

/* NULL if this interrupts another capture, or memory ran out. */
static inline struct remembered *remembered_hold(void)
{
    struct remembered *remembered = usp_remembered;
    if (__builtin_expect(!remembered, 0))
        remembered = usp_remembered_create();
    if (!remembered || remembered->held)
        return NULL;
    remembered->held = true;
    atomic_signal_fence(memory_order_seq_cst);
    return remembered;
}

static inline void remembered_release(struct remembered *remembered)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (remembered)
        remembered->held = false;
}

static inline unsigned remembered_sp_hash(int32_t sp)
{
    return (uint32_t)sp / 16 % SP_HASH_SIZE;
}

static inline bool remembered_starts_at(const struct remembered *remembered, uint64_t pc,
                                        uint64_t sp)
{
    size_t first = remembered->first;
    return first < REMEMBERED_FRAMES && remembered->kept.words[first] == pc &&
           usp_own_stack.top + remembered->kept.sps[first] == sp;
}

/* Whether this very frame is remembered, and at which index. */
static inline bool remembered_find(const struct remembered *remembered, uint64_t word, int64_t sp,
                                   unsigned *index)
{
    *index = remembered->frame_by_sp[remembered_sp_hash((int32_t)sp)];
    return remembered->kept.words[*index] == word && remembered->kept.sps[*index] == sp &&
           *index >= remembered->first;
}

static inline void remembered_forget_before(struct remembered *remembered, size_t index)
{
    const struct trail *kept = &remembered->kept;
    size_t use = remembered->first_fp_use;
    while (use < REMEMBERED_FRAMES && kept->fps[use] < usp_own_stack.top + kept->sps[index])
        use++;
    remembered->first = index;
    remembered->first_fp_use = use;
}

/* An fp that was saved further in than the first frame is in no slot that is still the trail's. */
static inline bool takes_live_fp(const struct remembered *remembered, size_t use)
{
    return remembered->kept.fp_slots[use] < remembered->kept.sps[remembered->first];
}

/* Before frames are put in front of recalled ones: says where they saved the fp that those use. */
static inline void remembered_set_fp_slot(struct remembered *remembered, int32_t slot)
{
    size_t use = remembered->first_fp_use;
    if (use < REMEMBERED_FRAMES && takes_live_fp(remembered, use))
        remembered->kept.fp_slots[use] = slot;
}

/* The part of `fresh` that is to be kept: entries from `start` up to `end`, modulo the ring. */
struct fresh_span {
    size_t start, end;
    size_t fp_use_count;
};

static inline void remembered_forget(struct remembered *remembered)
{
    remembered->first = remembered->first_fp_use = remembered->first_id = REMEMBERED_FRAMES;
    remembered->modules.count = 0;
}

/* Puts fresh frames before the kept ones, whose first must be the caller of the last of them. */
void usp_remembered_prepend(struct remembered *remembered, const struct fresh_span *span,
                            const struct module_list *modules);
