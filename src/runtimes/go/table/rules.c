/* Turns a Go function's table of frame sizes into rules.
 *
 * 1. That table is exact at every instruction, except in assembly that sets sp. There, each source
 *    line is one instruction, so the table of lines leads through the code with no decoder.
 * 2. Only addresses at which an instruction starts or a call ends are ever looked up. So a rule
 *    that holds after an instruction may start at its second byte, whatever its length.
 * 3. Where the way to the caller is not known, the rule says so, and nothing is inferred.
 */
#include "runtimes/go/table/rules.h"

#include "rules/table_builder.h"
#include "runtimes/go/table/code.h"
#include "runtimes/go/table/function.h"
#include "runtimes/go/table/step.h"
#include "walk/walk.h"

enum role {
    ORDINARY,
    OUTERMOST,
    SIGNAL_RETURN,
    INJECTED, /* a signal handler makes it look as if the interrupted code had called it */
    /* The rest set sp. */
    LEAVES_GOROUTINE, /* for good: what runs next has no caller */
    RUNS_ON_SYSTEM,   /* systemstack */
    CALLS_C,          /* asmcgocall */
    KEEPS_FRAME_POINTER,
    UNKNOWN_SWITCH,
};

typedef void emit_rule_fn(void *context, uint64_t start, uint64_t end, struct rule rule);

struct translation {
    const struct go_program *go;
    const struct go_function *function;
    emit_rule_fn *emit;
    void *context;
    enum role role;
    bool is_aarch64;
    uint64_t fp_saved_from; /* the first address at which fp is in the frame, or UINT64_MAX */
    uint64_t c_record_from; /* likewise, for a frame that AArch64 code lays out as C does */
    uint32_t c_record_offset;
};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static enum role role_of(const struct go_function *function)
{
    static const struct {
        const char *name;
        enum role role;
    } roles[] = {
        {"sigtramp", ORDINARY}, /* marked as outermost, but its caller is the signal frame */
        {"sigreturn", SIGNAL_RETURN}, {"sigreturn__sigaction", SIGNAL_RETURN},
        {"asyncPreempt", INJECTED},   {"sigpanic0", INJECTED},
        {"mcall", LEAVES_GOROUTINE},  {"morestack", LEAVES_GOROUTINE},
        {"clone", LEAVES_GOROUTINE},  {"systemstack", RUNS_ON_SYSTEM},
        {"asmcgocall", CALLS_C},
    };
    if (strcmp(function->name, "runtime.sigpanic") == 0) /* where sigpanic0 jumps */
        return INJECTED;
    /* The compiler's wrapper for an assembly function has the same name. */
    bool in_runtime = starts_with(function->name, "runtime.");
    if (in_runtime && (function->flags & GO_ASSEMBLY))
        for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
            if (strcmp(function->name + strlen("runtime."), roles[i].name) == 0)
                return roles[i].role;
    if (function->flags & GO_OUTERMOST)
        return OUTERMOST;
    if (!(function->flags & GO_WRITES_SP))
        return ORDINARY;
    return in_runtime || strcmp(function->name, "time.now") == 0 ? KEEPS_FRAME_POINTER
                                                                 : UNKNOWN_SWITCH;
}

/* On AArch64 fp is saved below sp, where a copy of the stack does not reach. So it is followed only
 * through the functions whose callers need it. */
static bool caller_may_need_fp(const struct translation *translation)
{
    return !translation->is_aarch64 || (translation->function->flags & GO_ASSEMBLY) ||
           strcmp(translation->function->name, "runtime.cgocallbackg") == 0;
}

/* Reads the prologue, given the first run in which the function has a frame. */
static void find_saved_registers(struct translation *translation, const struct go_values *frame)
{
    const struct go_program *go = translation->go;
    if (!caller_may_need_fp(translation))
        return;
    struct go_instruction next = usp_go_instruction(go, frame->start);
    if (!translation->is_aarch64) {
        if (frame->value == 8 && usp_go_instruction(go, frame->start - 1).kind == GO_PUSH_FP)
            translation->fp_saved_from = frame->start;
        else if (next.kind == GO_SAVE_FP && next.operand == (uint32_t)frame->value - 8)
            translation->fp_saved_from = frame->start + 1;
        return;
    }
    translation->fp_saved_from = frame->start + (next.kind == GO_SAVE_FP);
    if (strcmp(translation->function->name, "crosscall2") != 0)
        return;
    for (uint64_t address = frame->start; address < frame->end; address += 4) {
        next = usp_go_instruction(go, address);
        if (next.kind == GO_SAVE_FP_AND_LR) {
            translation->c_record_from = address + 1;
            translation->c_record_offset = next.operand;
        }
    }
}

static struct rule runtime_rule(enum go_step_kind kind, uint32_t size, uint32_t operand)
{
    return (struct rule){RULE_RUNTIME, size, kind, operand};
}

/* The rule at `address` if sp is where the frame's size says. */
static struct rule plain_rule(const struct translation *translation, uint64_t address, int32_t size)
{
    if (size < 0 || size >= 1 << 28)
        return runtime_rule(GO_SP_UNKNOWN, 0, 0);
    bool saves_fp = address >= translation->fp_saved_from;
    if (translation->role == INJECTED)
        return runtime_rule(GO_INJECTED_CALL, size, saves_fp);
    if (!size || translation->c_record_from == UINT64_MAX)
        return go_frame_rule(size, saves_fp, translation->is_aarch64);
    if (address < translation->c_record_from)
        return (struct rule){RULE_SP, size, 0, 0};
    uint32_t fp_offset = size - translation->c_record_offset;
    return (struct rule){RULE_SP, size, fp_offset - 8, fp_offset};
}

static void emit_plain(const struct translation *translation, uint64_t start, uint64_t end,
                       int32_t size)
{
    uint64_t change = translation->c_record_from != UINT64_MAX ? translation->c_record_from
                                                               : translation->fp_saved_from;
    if (start < change && change < end) {
        translation->emit(translation->context, start, change,
                          plain_rule(translation, start, size));
        start = change;
    }
    translation->emit(translation->context, start, end, plain_rule(translation, start, size));
}

/* What the instructions so far have done, in a function that sets sp. */
struct switch_state {
    struct go_values lines;
    bool has_switched; /* ever */
    bool is_away, has_called, has_popped;
    uint32_t operand; /* for the step: from a GO_STORE_G or GO_LOAD_CURG */
};

static uint32_t find_operand(const struct translation *translation)
{
    enum go_instruction_kind wanted = translation->role == CALLS_C ? GO_STORE_G : GO_LOAD_CURG;
    const struct go_function *function = translation->function;
    struct go_values lines = usp_go_values(translation->go, function, function->lines);
    while (usp_go_next_value(&lines)) {
        struct go_instruction instruction = usp_go_instruction(translation->go, lines.start);
        if (instruction.kind == wanted)
            return instruction.operand;
    }
    return UINT32_MAX;
}

static struct rule away_rule(const struct translation *translation,
                             const struct switch_state *state, int32_t size)
{
    bool has_fp = size > 0 && translation->fp_saved_from != UINT64_MAX;
    bool has_operand = size >= 0 && state->operand != UINT32_MAX;
    enum role role = translation->role;
    if (role == LEAVES_GOROUTINE)
        return (struct rule){RULE_END, 0, 0, 0};
    if (role == CALLS_C && has_operand)
        return runtime_rule(state->has_called ? GO_SP_BY_DEPTH : GO_SP_IN_REGISTER, size,
                            state->operand);
    if (role == RUNS_ON_SYSTEM && has_operand && (translation->is_aarch64 || !has_fp))
        return runtime_rule(GO_SP_IN_GOROUTINE, size, state->operand);
    if ((role == RUNS_ON_SYSTEM || role == KEEPS_FRAME_POINTER) && has_fp)
        return runtime_rule(GO_SP_BY_FRAME_POINTER, size, 0);
    return runtime_rule(GO_SP_UNKNOWN, 0, 0);
}

/* A switch is followed by a call, and then by the switch back. */
static void apply_instruction(const struct translation *translation, struct switch_state *state,
                              enum go_instruction_kind kind)
{
    bool comes_back = translation->role != LEAVES_GOROUTINE && translation->role != UNKNOWN_SWITCH;
    if (kind == GO_CALL) {
        state->has_called = true;
        /* With no frame, a call costs AArch64 the only copy of the return address. */
        state->is_away |= translation->is_aarch64 && !comes_back;
    } else if (kind == GO_POP_FRAME) {
        state->has_popped = true;
    } else if (kind == GO_SET_SP) {
        state->is_away = !(state->is_away && state->has_called && comes_back);
        state->has_switched = true;
        state->has_called = false;
    }
}

static void emit_in_state(const struct translation *translation, const struct switch_state *state,
                          uint64_t start, uint64_t end, int32_t size)
{
    if (start >= end)
        return;
    if (state->is_away)
        translation->emit(translation->context, start, end, away_rule(translation, state, size));
    else
        emit_plain(translation, start, end, state->has_popped ? 0 : size);
}

static void emit_switching(const struct translation *translation, struct switch_state *state,
                           const struct go_values *frame)
{
    /* Past a return, these have only the fallback for a missing vDSO, which runs while away. */
    if (translation->role == KEEPS_FRAME_POINTER && state->has_switched)
        state->is_away = frame->value > 0;
    state->has_popped = false;

    uint64_t start = frame->start;
    for (struct go_values *line = &state->lines; line->start < frame->end;) {
        /* The first line is the prologue, and a run's last instruction is one
         * that it accounts for. */
        bool is_accounted_for = line->start == translation->function->start ||
                                (line->end == frame->end && !state->is_away);
        enum go_instruction_kind kind = usp_go_instruction(translation->go, line->start).kind;
        if (kind != GO_OTHER && !is_accounted_for) {
            emit_in_state(translation, state, start, line->start + 1, frame->value);
            apply_instruction(translation, state, kind);
            start = line->start + 1;
        }
        if (!usp_go_next_value(line))
            line->start = UINT64_MAX;
    }
    emit_in_state(translation, state, start, frame->end, frame->value);
}

static void translate(const struct go_program *go, const struct go_function *function,
                      emit_rule_fn *emit, void *context)
{
    struct translation translation = {.go = go,
                                      .function = function,
                                      .emit = emit,
                                      .context = context,
                                      .role = role_of(function),
                                      .is_aarch64 = go->machine == EM_AARCH64,
                                      .fp_saved_from = UINT64_MAX,
                                      .c_record_from = UINT64_MAX};
    struct switch_state state = {.lines = usp_go_values(go, function, function->lines)};
    if (translation.role >= LEAVES_GOROUTINE) {
        if (!usp_go_next_value(&state.lines))
            return;
        state.operand = find_operand(&translation);
    }
    bool has_had_frame = false;
    struct go_values frame = usp_go_values(go, function, function->frame_sizes);
    while (usp_go_next_value(&frame)) {
        if (frame.value > 0 && !has_had_frame)
            find_saved_registers(&translation, &frame);
        has_had_frame |= frame.value > 0;

        if (translation.role == OUTERMOST)
            emit(context, frame.start, frame.end, (struct rule){RULE_END, 0, 0, 0});
        else if (translation.role == SIGNAL_RETURN) /* a handler returns to its first byte */
            emit(context, frame.start - 1, frame.end, usp_signal_rule(usp_arch_for(go->machine)));
        else if (translation.role >= LEAVES_GOROUTINE)
            emit_switching(&translation, &state, &frame);
        else
            emit_plain(&translation, frame.start, frame.end, frame.value);
    }
}

struct search {
    uint64_t address;
    struct rule found;
};

static void keep_if_covering(void *context, uint64_t start, uint64_t end, struct rule rule)
{
    struct search *search = context;
    if (start <= search->address && search->address < end)
        search->found = rule;
}

static struct rule rule_at(const struct runtime_rules *runtime, uint64_t address)
{
    const struct go_program *go = go_program_of(runtime);
    struct search search = {.address = address};
    struct go_function function;
    /* A signal frame's rule starts a byte before its function. */
    for (uint64_t at = address; at - address < 2 && search.found.kind == RULE_NONE; at++)
        if (usp_go_function_at(go, at, &function))
            translate(go, &function, keep_if_covering, &search);
    return search.found;
}

static void add_to_table(void *builder, uint64_t start, uint64_t end, struct rule rule)
{
    usp_table_builder_add(builder, start, end, rule);
}

static void add_rules(const struct runtime_rules *runtime, struct table_builder *builder)
{
    const struct go_program *go = go_program_of(runtime);
    struct go_function function;
    uint64_t done = 0;
    for (uint32_t i = 0; i < go->function_count; i++) {
        if (!usp_go_function(go, i, &function) || function.start < done)
            continue;
        translate(go, &function, add_to_table, builder);
        done = function.end;
    }
}

static enum step_result step(const struct runtime_rules *runtime, struct rule rule,
                             struct walk *walk, struct frame *caller)
{
    bool is_aarch64 = go_program_of(runtime)->machine == EM_AARCH64;
    struct go_registers registers = {0};
    usp_walk_interrupted_register(walk, is_aarch64 ? GO_AARCH64_G : GO_X86_G, &registers.g);
    if (usp_walk_interrupted_register(walk, is_aarch64 ? GO_AARCH64_SAVED_SP : GO_X86_SAVED_SP,
                                      &registers.saved_sp))
        usp_walk_interrupted_register(walk, walk->space->arch->pc, &registers.pc);
    return go_step(rule, caller, &registers, is_aarch64, space_read_word, walk->space);
}

const struct runtime_rules usp_go_rules = {rule_at, add_rules, step};
