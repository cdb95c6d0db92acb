/* Where a capture meets the walker: cache misses, signal frames, other stacks, complex rules. */
#include "capture/detour.h"

#include "capture/rule_cache.h"

/* Makes sure that the current frame's module is listed, if it needs to be, and returns its key.
 * Returns 0 if its rules can be neither cached nor remembered. */
static uint64_t find_key(struct capture *capture)
{
    uint64_t address = frame_lookup_pc(&capture->frame);
    struct module_list *list = &capture->modules;
    const struct module_record *record = usp_module_record(usp_module_number(address));
    if (!record || (!record->permanent && !record->key_shift))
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

/* A stated rule that leads upwards needs no look at any module, so it spares the walker. */
static bool step_without_walker(struct capture *capture, struct rule rule)
{
    struct frame caller = capture->frame;
    if (step_packed(rule, &caller, native_pc_mask(), space_read_word, &capture->self.space) !=
            STEP_DONE ||
        caller.sp <= capture->frame.sp)
        return false;
    if (rule.kind == RULE_SIGNAL)
        capture->walk.ucontext = capture->frame.sp + NATIVE_ARCH->ucontext_offset;
    capture->frame = caller;
    capture->inferred_flag = 0;
    return true;
}

bool usp_detour_find_rule(struct capture *capture, struct finding *finding)
{
    /* A rule found from code is for the pc itself, so an interrupted frame, whose key is one more,
     * must neither take it from the cache nor put it there. */
    bool interrupted = capture->frame.interrupted;
    uint64_t key = 0, entry = 0;
    if (!capture->request->without_cache) {
        key = frame_lookup_pc(&capture->frame) + 1;
        entry = rule_cache_get(key);
        if (!entry && (key = find_key(capture)) != 0)
            entry = rule_cache_get(key);
    }
    if (interrupted ? cached_is(entry, RULE_SP) || cached_is(entry, RULE_FP) : entry != 0) {
        *finding = (struct finding){usp_cached_rule(entry), entry & CACHED_INFERRED, true};
        return true;
    }

    prepare_walker(capture);
    if (!put_walker_on_frame(capture))
        return false;
    enum rule_origin origin;
    struct rule rule = usp_walk_rule(&capture->walk, &origin);
    *finding = (struct finding){rule, origin != RULE_FROM_TABLES, key && origin != RULE_FROM_STATE};
    bool from_code = finding->inferred || rule.kind > RULE_FP;
    if (finding->lasting && !(interrupted && from_code))
        usp_rule_cache_put(key, rule, finding->inferred);
    return true;
}

bool usp_detour_believes(struct capture *capture, struct rule inferred)
{
    prepare_walker(capture);
    return put_walker_on_frame(capture) && usp_walk_next_by(&capture->walk, inferred, true);
}

bool usp_detour_step(struct capture *capture, const struct finding *finding)
{
    if (!capture_store(capture->request, &capture->result, current_word(capture)))
        return false;
    prepare_walker(capture);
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
