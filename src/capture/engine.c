/* The capture loop. See engine.h. */
#include "capture/engine.h"

#include "capture/rule_cache.h"
#include "capture/self.h"
#include "walk/walk.h"

#define LIKELY(condition)   __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

struct capture {
    struct capture_request request;
    struct capture_result result;

    /* The frame to store next. */
    struct frame frame;
    uint64_t inferred_flag;
    uint64_t fp_slot;      /* where frame.fp was read from; its own address if it was not */
    uint64_t readable_end; /* of the stack, from frame.sp up */

    /* The run of ordinary frames that leads up to it, and that can be remembered. */
    bool remembering;
    struct fresh_span fresh;
    struct module_list modules; /* each seen to be loaded during this capture */

    /* Set up only when the walker is needed. */
    const void *ucontext;
    bool walker_ready;
    struct self self;
    struct registers origin;
    struct walk walk;
};

/* Frames so far can't be remembered, so a new run starts at the current one. */
static void start_run(struct capture *capture)
{
    uint64_t sp = capture->frame.sp;
    bool on_own_stack = own_stack_holds(sp) || usp_own_stack_reach(sp);
    capture->readable_end = on_own_stack            ? usp_own_stack.top
                            : capture->walker_ready ? usp_self_readable_end(&capture->self, sp)
                                                    : sp;
    capture->remembering = on_own_stack && capture->request.remembered;
    capture->fp_slot = (uintptr_t)&capture->frame.fp;
    capture->fresh = (struct fresh_span){.start = capture->result.count};
    capture->modules.count = 0;
}

static int32_t fp_slot_offset(const struct capture *capture, uint64_t fp_slot, uint64_t top)
{
    return fp_slot == (uintptr_t)&capture->frame.fp ? FP_IN_REGISTER : (int32_t)(fp_slot - top);
}

static inline uint32_t get_in_listed_module(struct module_list *list, uint64_t key, uint64_t sp)
{
    for (struct listed_module *module = list->modules + list->count; module-- > list->modules;) {
        if (module_record_holds(module->record, key - 1)) {
            module->outermost_sp = sp;
            return rule_cache_get(key + module->record->key_shift);
        }
    }
    return 0;
}

/* Whether an ordinary rule leads upwards from sp, reading only between there and `end`. A frame
 * that uses fp must also hold it and restore it, as the remembered stack relies on that. */
static inline bool stays_in_bounds(struct rule rule, uint64_t sp, uint64_t cfa, uint64_t end)
{
    uint64_t size = cfa - sp;
    return size <= end - sp && rule.ra_offset - 1ULL < size && rule.fp_offset <= size &&
           (rule.kind == RULE_SP || (rule.fp_offset && rule.cfa_offset - 1ULL < size));
}

enum run_end { RUN_FINISHED, RUN_AT_REMEMBERED_FRAME, RUN_STUCK };

/* Stores frames while their rules are cached and ordinary. `cached` is the first one's, or 0. */
static inline __attribute__((always_inline)) enum run_end
run_cached_with(struct capture *capture, uint32_t cached, struct remembered *remembered)
{
    any_word *frames = capture->request.frames;
    const size_t capacity = capture->request.capacity;
    const uint64_t top = capture->readable_end;
    uint64_t pc = capture->frame.pc, sp = capture->frame.sp, fp_slot = capture->fp_slot;
    uint64_t flag = capture->inferred_flag;
    size_t count = capture->result.count;
    enum run_end result = RUN_STUCK;

    for (;; cached = 0) {
        if (LIKELY(!cached)) {
            unsigned index;
            if (remembered && UNLIKELY(remembered_find(remembered, pc | flag, sp - top, &index))) {
                result = RUN_AT_REMEMBERED_FRAME;
                break;
            }
            cached = rule_cache_get(pc);
            if (UNLIKELY(!cached))
                cached = get_in_listed_module(&capture->modules, pc, sp);
            if (UNLIKELY(cached & CACHED_INFERRED))
                break;
        }

        struct rule rule = cached_offsets(cached);
        uint64_t base = sp;
        if (rule.kind == RULE_FP)
            base = memory_peek_word(fp_slot);
        else if (UNLIKELY(rule.kind != RULE_SP && rule.kind != RULE_END))
            break;
        uint64_t cfa = base + rule.cfa_offset;
        bool is_last = rule.kind == RULE_END || count == capacity;
        if (UNLIKELY(!is_last && !stays_in_bounds(rule, sp, cfa, top)))
            break;

        if (remembered) {
            remembered->fresh.words[(uint8_t)count] = pc | flag;
            remembered->fresh.sps[(uint8_t)count] = (int32_t)(sp - top);
            if (!NATIVE_RA_OFFSET)
                remembered->fresh.ra_offsets[(uint8_t)count] = rule.ra_offset;
        }
        if (LIKELY(count != capacity))
            frames[count] = pc | (flag & capture->request.word_mask);
        count++;
        if (UNLIKELY(is_last)) {
            result = RUN_FINISHED;
            break;
        }
        if (remembered && rule.kind == RULE_FP)
            remembered->fresh.fp_uses[(uint8_t)capture->fresh.fp_use_count++] =
                (struct fp_use){fp_slot_offset(capture, fp_slot, top), (int32_t)(base - top)};

        pc = memory_peek_word(cfa - rule.ra_offset) & native_pc_mask();
        fp_slot = rule.fp_offset ? cfa - rule.fp_offset : fp_slot;
        flag = cached & CACHED_INFERRED ? FRAME_INFERRED : 0;
        sp = cfa;
    }

    capture->frame = (struct frame){.pc = pc, .sp = sp, .fp = memory_peek_word(fp_slot)};
    capture->fp_slot = fp_slot;
    capture->inferred_flag = flag;
    capture->result.count = count;
    return result;
}

static __attribute__((noinline)) enum run_end run_cached(struct capture *capture, uint32_t cached)
{
    if (capture->remembering)
        return run_cached_with(capture, cached, capture->request.remembered);
    return run_cached_with(capture, cached, NULL);
}

static uint64_t current_word(const struct capture *capture)
{
    return frame_word(&capture->frame) | capture->inferred_flag;
}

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
        capture->walk.origin = &capture->origin;
        capture->walk.ucontext = 0;
        capture->walk.stack_switches = 0;
        capture->origin.known = 0;
        if (capture->ucontext)
            usp_registers_from_ucontext(NATIVE_ARCH, capture->ucontext, &capture->origin);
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
        if (!capture_store(&capture->request, &capture->result, walk_frame_word(walk)))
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
    if (rule.kind == RULE_SIGNAL) {
        capture->walk.ucontext = capture->frame.sp + NATIVE_ARCH->ucontext_offset;
        capture->walk.lowest_sp = caller.sp;
    }
    capture->frame = caller;
    capture->inferred_flag = 0;
    return true;
}

/* What is known of the current frame's rule. */
struct finding {
    struct rule rule;
    bool inferred;
    uint32_t cached; /* 0 if it can't be */
};

static bool find_rule(struct capture *capture, struct finding *finding)
{
    uint64_t key = frame_lookup_pc(&capture->frame) + 1;
    bool use_cache = !capture->request.without_cache;
    bool interrupted = capture->frame.interrupted;
    uint32_t cached = use_cache ? rule_cache_get(key) : 0;
    if (use_cache && !cached) {
        key = find_key(capture);
        cached = key ? rule_cache_get(key) : 0;
    }
    if (interrupted && ((cached & CACHED_INFERRED) || cached_kind(cached) > RULE_FP))
        cached = 0;
    *finding = (struct finding){usp_cached_rule(cached), cached & CACHED_INFERRED, cached};
    if (cached)
        return true;

    prepare_walker(capture);
    if (!put_walker_on_frame(capture))
        return false;
    enum rule_origin origin;
    finding->rule = usp_walk_rule(&capture->walk, &origin);
    finding->inferred = origin != RULE_FROM_TABLES;
    /* Code is inferred from the pc itself, so an interrupted frame would share its key wrongly. */
    bool from_code = finding->inferred || finding->rule.kind == RULE_SIGNAL;
    if (use_cache && key && origin != RULE_FROM_STATE && !(from_code && interrupted))
        finding->cached = usp_rule_squeeze(finding->rule, finding->inferred);
    if (finding->cached)
        usp_rule_cache_put(key, finding->cached);
    return true;
}

/* Whether run_cached can take the frame after all, now that its rule is known. */
static bool is_ordinary(struct capture *capture, const struct finding *finding)
{
    const struct frame *frame = &capture->frame;
    struct rule rule = finding->rule;
    if (!finding->cached || frame->interrupted || capture->request.skip || rule.kind == RULE_SIGNAL)
        return false;
    if (rule.kind == RULE_END)
        return true;
    uint64_t cfa = (rule.kind == RULE_FP ? frame->fp : frame->sp) + rule.cfa_offset;
    if (!stays_in_bounds(rule, frame->sp, cfa, capture->readable_end))
        return false;
    if (!finding->inferred)
        return true;
    prepare_walker(capture);
    return put_walker_on_frame(capture) && usp_walk_next_by(&capture->walk, rule, true);
}

/* Stores the current frame and moves to its caller, whatever that takes. */
static bool step_slowly(struct capture *capture, const struct finding *finding)
{
    if (!capture_store(&capture->request, &capture->result, current_word(capture)))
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
        native_snapshot(&capture->origin);
    return follow_walker(capture, usp_walk_next(&capture->walk));
}

static void remember_run(struct capture *capture)
{
    capture->fresh.end = capture->result.count;
    usp_remembered_prepend(capture->request.remembered, capture->fresh, &capture->modules);
}

/* `count` includes the frame that did not fit, if there was one. */
static struct capture_result finish_run(struct capture *capture)
{
    struct remembered *remembered = capture->request.remembered;
    struct capture_result result =
        result_of_recall(capture->result.count, 0, capture->request.capacity);
    if (capture->remembering) {
        remembered_forget(remembered);
        remembered->whole = result.end == UNSPOOL_END_WHOLE;
        remember_run(capture);
        result.remembered_count = REMEMBERED_FRAMES - remembered->first;
    }
    return result;
}

static bool try_join(struct capture *capture, struct capture_result *result)
{
    const struct capture_request *request = &capture->request;
    uint64_t top = usp_own_stack.top;
    struct join join = {.fp_slot = fp_slot_offset(capture, capture->fp_slot, top),
                        .fp = capture->frame.fp,
                        .word_mask = request->word_mask};
    remembered_find(request->remembered, current_word(capture), capture->frame.sp - top,
                    &join.index);
    size_t recalled =
        usp_remembered_recall(request->remembered, &join, request->frames + capture->result.count,
                              request->capacity - capture->result.count);
    if (!recalled)
        return false;
    *result = result_of_recall(capture->result.count, recalled, request->capacity);
    remember_run(capture);
    result->remembered_count = REMEMBERED_FRAMES - request->remembered->first;
    return true;
}

struct capture_result usp_capture_walk(const struct capture_request *request,
                                       const struct caller *caller, const void *ucontext)
{
    struct capture capture;
    capture.request = *request;
    capture.result = (struct capture_result){0};
    capture.inferred_flag = 0;
    capture.ucontext = ucontext;
    capture.walker_ready = false;
    capture.frame = first_frame(caller, ucontext);
    capture.walk.lowest_sp = capture.frame.sp;
    start_run(&capture);

    struct finding finding = {.cached = 0};
    for (;;) {
        if (!capture.frame.interrupted && !capture.request.skip && !request->without_cache) {
            struct capture_result result;
            enum run_end end = run_cached(&capture, finding.cached);
            finding.cached = 0;
            if (end == RUN_FINISHED)
                return finish_run(&capture);
            if (end == RUN_AT_REMEMBERED_FRAME && try_join(&capture, &result))
                return result;
            if (end == RUN_AT_REMEMBERED_FRAME)
                continue;
        }
        if (!find_rule(&capture, &finding))
            break;
        if (is_ordinary(&capture, &finding))
            continue;
        if (!step_slowly(&capture, &finding))
            break;
        finding.cached = 0;
        start_run(&capture);
    }
    return capture.result;
}
