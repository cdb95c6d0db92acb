/* The capture loop: runs of ordinary frames, and where they join the remembered stack. */
#include "capture/engine.h"

#include "capture/detour.h"
#include "capture/rule_cache.h"

#define LIKELY(condition)   __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Frames so far can't be remembered, so a new run starts at the current one. */
static void start_run(struct capture *capture)
{
    uint64_t sp = capture->frame.sp;
    bool on_own_stack = own_stack_holds(sp) || usp_own_stack_reach(sp);
    capture->readable_end = on_own_stack            ? usp_own_stack.top
                            : capture->walker_ready ? usp_self_readable_end(&capture->self, sp)
                                                    : sp;
    capture->remembering = on_own_stack && capture->request->remembered;
    capture->fp_slot = (uintptr_t)&capture->frame.fp;
    capture->fresh = (struct fresh_span){.start = capture->result.count};
    capture->modules.count = 0;
}

static int32_t fp_slot_offset(const struct capture *capture, uint64_t fp_slot, uint64_t top)
{
    return fp_slot == (uintptr_t)&capture->frame.fp ? FP_IN_REGISTER : (int32_t)(fp_slot - top);
}

static inline uint64_t get_in_listed_module(struct module_list *list, uint64_t key, uint64_t sp)
{
    for (unsigned i = list->count; i-- > 0;) {
        struct listed_module *module = &list->modules[i];
        if (module_record_holds(module->record, key - 1)) {
            module->outermost_sp = sp;
            return rule_cache_get(key + module->record->key_shift);
        }
    }
    return 0;
}

/* The state of a run of ordinary frames, apart from the capture so that it stays in registers. */
struct run {
    uint64_t pc, sp, fp_slot;
    size_t count;
    uint64_t top;
    struct remembered *remembered;
};

static inline struct run load_run(const struct capture *capture)
{
    return (struct run){capture->frame.pc,     capture->frame.sp,     capture->fp_slot,
                        capture->result.count, capture->readable_end, capture->request->remembered};
}

static inline void save_run(struct capture *capture, const struct run *run)
{
    capture->frame.pc = run->pc;
    capture->frame.sp = run->sp;
    capture->frame.fp = memory_peek_word(run->fp_slot);
    capture->fp_slot = run->fp_slot;
    capture->result.count = run->count;
}

static inline void note_frame(const struct run *run, uint64_t word, bool remembering)
{
    if (remembering) {
        run->remembered->fresh.words[(uint8_t)run->count] = word;
        run->remembered->fresh.sps[(uint8_t)run->count] = (int32_t)(run->sp - run->top);
    }
}

/* Moves to the caller by RULE_SP or RULE_FP, if the frame is ordinary: the rule leads upwards, and
 * reads only between sp and the CFA, in memory known to be readable. A frame that uses fp must also
 * hold it and restore it, which the remembered stack relies on. */
static inline __attribute__((always_inline)) bool
step_if_ordinary(struct capture *capture, struct run *run, struct rule rule, bool remembering)
{
    uint64_t base = rule.kind == RULE_FP ? memory_peek_word(run->fp_slot) : run->sp;
    uint64_t cfa = base + rule.cfa_offset, size = cfa - run->sp;
    if (UNLIKELY(size > run->top - run->sp || rule.ra_offset - 1ULL >= size ||
                 rule.fp_offset > size))
        return false;
    if (rule.kind == RULE_FP && UNLIKELY(!rule.fp_offset || rule.cfa_offset - 1ULL >= size))
        return false;

    if (remembering && rule.kind == RULE_FP) {
        uint8_t use = capture->fresh.fp_use_count++;
        run->remembered->fresh.fps[use] = base;
        run->remembered->fresh.fp_slots[use] = fp_slot_offset(capture, run->fp_slot, run->top);
    }
    if (remembering && !NATIVE_RA_OFFSET)
        run->remembered->fresh.ra_offsets[(uint8_t)run->count] = rule.ra_offset;
    run->pc = memory_peek_word(cfa - rule.ra_offset) & native_pc_mask();
    /* Which frames save fp follows no pattern, so this must not become a branch. */
    run->fp_slot ^= (run->fp_slot ^ (cfa - rule.fp_offset)) & -(uint64_t)(rule.fp_offset != 0);
    run->sp = cfa;
    run->count++;
    return true;
}

/* Stores frames while they are ordinary, cached and not remembered, and there is room. */
static inline __attribute__((always_inline)) void run_cached_with(struct capture *capture,
                                                                  bool remembering)
{
    any_word *frames = capture->request->frames;
    const size_t capacity = capture->request->capacity;
    struct run run = load_run(capture);
    for (bool moved = true; LIKELY(moved && run.count < capacity);) {
        unsigned index;
        if (remembering &&
            UNLIKELY(remembered_find(run.remembered, run.pc, run.sp - run.top, &index)))
            break;
        uint64_t entry = rule_cache_get(run.pc);
        if (UNLIKELY(!entry))
            entry = get_in_listed_module(&capture->modules, run.pc, run.sp);

        frames[run.count] = run.pc;
        note_frame(&run, run.pc, remembering);
        if (LIKELY(cached_is(entry, RULE_SP)))
            moved = step_if_ordinary(capture, &run, cached_offsets(entry, RULE_SP), remembering);
        else
            moved = cached_is(entry, RULE_FP) &&
                    step_if_ordinary(capture, &run, cached_offsets(entry, RULE_FP), remembering);
    }
    save_run(capture, &run);
}

static __attribute__((noinline)) void run_cached(struct capture *capture)
{
    if (capture->remembering)
        run_cached_with(capture, true);
    else
        run_cached_with(capture, false);
}

/* Whether the current frame can be part of a run. */
static bool may_run(const struct capture *capture)
{
    return !capture->frame.interrupted && !capture->request->skip &&
           !capture->request->without_cache;
}

enum progress { RUN_GOES_ON, RUN_FINISHED, RUN_BROKEN };

/* Adds to the run a frame that run_cached could not take: its rule was not cached or was inferred,
 * or it is the last. */
static enum progress extend_run(struct capture *capture, const struct finding *finding)
{
    struct rule rule = finding->rule;
    if (!may_run(capture) || !finding->lasting)
        return RUN_BROKEN;
    struct run run = load_run(capture);
    uint64_t word = current_word(capture);
    note_frame(&run, word, capture->remembering);
    if (run.count < capture->request->capacity)
        capture->request->frames[run.count] = word & capture->request->word_mask;
    if (rule.kind == RULE_END || run.count == capture->request->capacity) {
        capture->result.count++;
        return RUN_FINISHED;
    }

    if (rule.kind != RULE_SP && rule.kind != RULE_FP)
        return RUN_BROKEN;
    if (finding->inferred && !usp_detour_believes(capture, rule))
        return RUN_BROKEN;
    if (rule.ra_offset > UINT16_MAX || !step_if_ordinary(capture, &run, rule, capture->remembering))
        return RUN_BROKEN;
    save_run(capture, &run);
    capture->inferred_flag = finding->inferred ? FRAME_INFERRED : 0;
    return RUN_GOES_ON;
}

/* Remembers the run, in front of `recalled` frames. Its count includes a frame that did not fit. */
static inline struct capture_result end_run(struct capture *capture, size_t recalled)
{
    struct remembered *remembered = capture->request->remembered;
    size_t count = capture->result.count, remembered_count = 0;
    if (capture->remembering) {
        capture->fresh.end = count;
        usp_remembered_prepend(remembered, &capture->fresh, &capture->modules);
        remembered_count = REMEMBERED_FRAMES - remembered->first;
    }
    return result_of(count + recalled, remembered_count, capture->request->capacity);
}

static struct capture_result finish_unjoined(struct capture *capture)
{
    if (capture->remembering) {
        remembered_forget(capture->request->remembered);
        capture->request->remembered->whole = capture->result.count <= capture->request->capacity;
    }
    return end_run(capture, 0);
}

/* Returns how many frames were recalled. */
static size_t join_remembered(struct capture *capture)
{
    const struct capture_request *request = capture->request;
    struct remembered *remembered = request->remembered;
    uint64_t top = capture->readable_end;
    size_t count = capture->result.count;
    unsigned index;
    if (!capture->remembering ||
        !remembered_find(remembered, current_word(capture), capture->frame.sp - top, &index))
        return 0;
    remembered_forget_before(remembered, index);
    size_t recalled = remembered_recall(remembered, capture->frame.fp, request->frames + count,
                                        request->capacity - count, request->word_mask);
    if (recalled)
        remembered_set_fp_slot(remembered, fp_slot_offset(capture, capture->fp_slot, top));
    return recalled;
}

struct capture_result usp_capture_walk(struct capture_request *request, const struct caller *caller,
                                       const void *ucontext)
{
    struct capture capture;
    capture.request = request;
    capture.result = (struct capture_result){0};
    capture.inferred_flag = 0;
    capture.ucontext = ucontext;
    capture.walker_ready = false;
    find_first_frame(&capture.frame, caller, ucontext);
    start_run(&capture);

    for (;;) {
        if (may_run(&capture)) {
            if (!capture.inferred_flag)
                run_cached(&capture);
            size_t recalled = join_remembered(&capture);
            if (recalled)
                return end_run(&capture, recalled);
        }
        struct finding finding;
        if (!usp_detour_find_rule(&capture, &finding))
            return capture.result;
        enum progress progress = extend_run(&capture, &finding);
        if (progress == RUN_FINISHED)
            return finish_unjoined(&capture);
        if (progress == RUN_BROKEN) {
            if (!usp_detour_step(&capture, &finding))
                return capture.result;
            start_run(&capture);
        }
    }
}
