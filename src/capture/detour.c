/* Where a capture meets the walker: cache misses, signal frames, other stacks, complex rules. */
#include "capture/detour.h"

#include "capture/checked_rules.h"
#include "capture/rule_cache.h"
#include "walk/infer.h"

/* Makes sure that the current frame's module is listed, if it needs to be, and returns its key.
 * Returns 0 if its rules can be neither cached nor remembered. */
static uint64_t find_key(struct capture *capture)
{
    uint64_t address = frame_lookup_pc(&capture->frame);
    struct module_list *list = &capture->modules;
    const struct module_record *record = usp_module_record(usp_module_number(address));
    if (!record || !module_record_is_unique(record))
        return 0;
    if (record->permanent)
        return address + 1;

    unsigned at = 0;
    while (at < list->count && list->modules[at].record != record)
        at++;
    if (at == REMEMBERED_MODULES)
        return 0;
    list->count += at == list->count;
    list->modules[at] = (struct listed_module){record, capture->frame.sp};
    return address + 1 + record->key_shift;
}

static void prepare_walker(struct capture *capture)
{
    if (!capture->walker_ready) {
        usp_self_open(&capture->self);
        capture->walk.path = WALK_FAST;
        capture->walk.origin = &capture->walk.registers;
        capture->walk.ucontext = 0;
        capture->walk.stack_switches = 0;
        capture->walk.marked_sp = 0;
        capture->walk.registers.known = 0;
        if (capture->ucontext)
            usp_registers_from_ucontext(NATIVE_ARCH, capture->ucontext, &capture->walk.registers);
        capture->walker_ready = true;
    }
}

/* False if the frame is no frame at all. */
static bool put_walker_on_frame(struct capture *capture)
{
    usp_walk_resume(&capture->walk, &capture->self.space, &capture->frame);
    capture->result.end = UNSPOOL_END_BAD_ADDRESS;
    return capture->walk.in_code || capture->frame.interrupted;
}

/* Goes on from where the walker has moved to. On its general path, it keeps the rest. */
static bool follow_walker(struct capture *capture, bool moved)
{
    struct walk *walk = &capture->walk;
    for (; moved && walk->path == WALK_GENERAL; moved = usp_walk_next(walk))
        if (!capture_store(capture->request, &capture->result, walk_frame_word(walk)))
            return false;
    if (!moved) {
        capture->result.end = walk->end;
        return false;
    }
    capture->frame = walk->frame;
    capture->inferred_flag = walk->inferred ? FRAME_INFERRED : 0;
    return true;
}

/* Finds the current frame's caller, if `rule` leads upwards. Moves nothing. */
static inline bool step_upwards(struct capture *capture, struct rule rule, struct frame *caller)
{
    *caller = capture->frame;
    return step_packed(rule, caller, native_pc_mask(), self_read_word, &capture->self.space) ==
               STEP_DONE &&
           caller->sp > capture->frame.sp;
}

/* A stated rule that leads upwards needs no look at any module, so it spares the walker. */
static bool step_without_walker(struct capture *capture, struct rule rule)
{
    struct frame caller;
    if (!step_upwards(capture, rule, &caller))
        return false;
    if (rule.kind == RULE_SIGNAL)
        capture->walk.ucontext = capture->frame.sp + NATIVE_ARCH->ucontext_offset;
    capture->frame = caller;
    capture->inferred_flag = 0;
    return true;
}

static bool is_framed_jit(const struct frame *frame)
{
    return !frame->interrupted && usp_jit_keeps_frame_pointer(frame);
}

/* Stores JIT frames for as long as their callers are of the same kind, and so need no check. False
 * if the buffer is full. */
static bool pass_framed_jit(struct capture *capture)
{
    struct frame caller;
    while (step_upwards(capture, FRAME_POINTER_RULE, &caller) && is_framed_jit(&caller)) {
        if (!capture_store(capture->request, &capture->result, current_word(capture)))
            return false;
        capture->frame = caller;
        capture->inferred_flag = FRAME_INFERRED;
    }
    return true;
}

/* An epilogue is unwound from sp, but shows the frame pointer all the same. */
static bool shows_frame_pointer(const struct frame *frame, struct rule rule)
{
    uint64_t base = rule.kind == RULE_SP ? frame->sp : frame->fp;
    struct rule framed = FRAME_POINTER_RULE;
    return (rule.kind == RULE_SP || rule.kind == RULE_FP) && rule.ra_offset == framed.ra_offset &&
           rule.fp_offset == framed.fp_offset &&
           base + rule.cfa_offset == frame->fp + framed.cfa_offset;
}

/* For code that has no keys in the rule cache, and has been met before. */
static bool find_without_key(struct capture *capture, struct finding *finding)
{
    if (is_framed_jit(&capture->frame)) {
        *finding = (struct finding){FRAME_POINTER_RULE, .inferred = true, .framed_jit = true};
        return true;
    }
    const struct checked_rule *checked = usp_checked_rule_find(frame_lookup_pc(&capture->frame));
    if (!checked)
        return false;
    prepare_walker(capture);
    usp_walk_resume(&capture->walk, &capture->self.space, &capture->frame);
    *finding = (struct finding){.rule = usp_checked_rule_in(checked, &capture->walk.code)};
    return finding->rule.kind != RULE_NONE;
}

/* The walker is on the frame, and has just found its rule. */
static void keep_finding(struct capture *capture, uint64_t key, const struct finding *finding)
{
    const struct frame *frame = &capture->frame;
    struct rule rule = finding->rule;
    bool is_stated = !finding->inferred && (rule.kind == RULE_SP || rule.kind == RULE_FP);
    /* A rule found from code is for the pc itself, so an interrupted frame, whose key is one more,
     * must neither put it in the cache nor take it from there. */
    if (frame->interrupted && !is_stated)
        return;
    /* So an inferred entry vouches for its key as a return address. */
    if (finding->lasting && finding->inferred && rule.kind != RULE_NONE && rule.kind != RULE_END &&
        !usp_infer_believes(&capture->walk.code, frame->pc))
        return;
    if (finding->lasting)
        usp_rule_cache_put(key, rule, finding->inferred);
    else if (is_stated && capture->walk.code.info)
        usp_checked_rule_add(frame_lookup_pc(frame), &capture->walk.code, rule);
    else if (finding->inferred && !capture->walk.code.info && shows_frame_pointer(frame, rule))
        usp_jit_note_frame_pointer(frame);
}

bool usp_detour_find_rule(struct capture *capture, struct finding *finding)
{
    bool with_cache = !capture->request->without_cache;
    uint64_t key = 0, entry = 0;
    if (with_cache) {
        key = frame_lookup_pc(&capture->frame) + 1;
        entry = rule_cache_get(key);
        if (!entry && find_without_key(capture, finding))
            return true;
        if (!entry && (key = find_key(capture)) != 0)
            entry = rule_cache_get(key);
    }
    if (capture->frame.interrupted ? cached_is(entry, RULE_SP) || cached_is(entry, RULE_FP)
                                   : entry != 0) {
        *finding =
            (struct finding){usp_cached_rule(entry), entry & CACHED_INFERRED, .lasting = true};
        return true;
    }

    prepare_walker(capture);
    if (!put_walker_on_frame(capture))
        return false;
    enum rule_origin origin;
    struct rule rule = usp_walk_rule(&capture->walk, &origin);
    *finding = (struct finding){rule, rule_is_inferred(origin),
                                .lasting = key && origin != RULE_FROM_STATE};
    if (with_cache)
        keep_finding(capture, key, finding);
    return true;
}

bool usp_detour_believes(struct capture *capture, struct rule inferred)
{
    prepare_walker(capture);
    struct frame caller;
    if (step_upwards(capture, inferred, &caller) && (rule_cache_get(caller.pc) & CACHED_INFERRED))
        return true;
    return put_walker_on_frame(capture) && usp_walk_next_by(&capture->walk, inferred, true);
}

bool usp_detour_step(struct capture *capture, const struct finding *finding)
{
    prepare_walker(capture);
    if ((finding->framed_jit && !pass_framed_jit(capture)) ||
        !capture_store(capture->request, &capture->result, current_word(capture)))
        return false;
    if (!finding->inferred && step_without_walker(capture, finding->rule))
        return true;
    if (!put_walker_on_frame(capture))
        return false;
    if (finding->rule.kind != RULE_COMPLEX)
        return follow_walker(capture,
                             usp_walk_next_by(&capture->walk, finding->rule, finding->inferred));

    /* The general path starts from here, and finds its way out through the library's frames. */
    if (!capture->ucontext)
        native_snapshot(&capture->walk.registers);
    return follow_walker(capture, usp_walk_next(&capture->walk));
}
