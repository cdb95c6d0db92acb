/* Weighs a word as the return address of the frame that is being unwound. eBPF compiles this too.
 *
 * A frame's stated size only holds at a call into Java. Elsewhere the code may have pushed a few
 * words, and the slots of a frame that are never written hold the return addresses of old calls.
 */
#pragma once

#include "runtimes/hotspot/blob.h"
#include "runtimes/hotspot/method.h"

/* An interpreted frame, in bytes below rbp. It is the same in every version. */
enum {
    HOTSPOT_CALLERS_SP = 8,
    HOTSPOT_LAST_SP = 16, /* sp at the call that it is making; from 22, in words from rbp */
    HOTSPOT_FRAME_METHOD = 24,
    HOTSPOT_BYTECODE = 64,
};

/* The most that the call stub saves, and that an adapter adds for a few arguments. */
enum { HOTSPOT_MAX_CALL_GAP = 320 };

/* What a step leaves to the next, as indexes into `carry`. */
enum {
    HOTSPOT_EXACT_SP, /* the sp that it arrived at, if no pushes can lie above that */
    HOTSPOT_HAS_BEGUN,
    HOTSPOT_MAY_BE_FREEZING, /* the thread may be copying its frames to a chunk */
    HOTSPOT_ENTRY,           /* the ContinuationEntry that it passed last */
    HOTSPOT_CHUNK,           /* that the walk is in, or 0 */
    HOTSPOT_CHUNK_END,
};

/* All the state of a step, which is too large for eBPF's stack. */
struct hotspot_step {
    struct frame frame;
    struct frame caller;         /* as proposed */
    uint64_t caller_record;      /* where its fp and pc were found */
    uint64_t target;             /* of the call before that caller's pc; 0 if unknown */
    struct runtime_frame pushed; /* its `code` is 0 until it is named */
    uint64_t registers[HOTSPOT_REGISTERS];
    uint64_t has_registers;
    uint8_t code[24];
    struct hotspot_blob blob;
    struct hotspot_method method;
    struct hotspot_name name;
    struct hotspot_hints hints;
};

enum hotspot_evidence {
    HOTSPOT_REFUTED,
    HOTSPOT_PLAUSIBLE,   /* compiled code returns there from some call */
    HOTSPOT_CALLS_BLOB,  /* that call leads straight into this blob */
    HOTSPOT_FRAME_ABOVE, /* the interpreter or the call stub has its frame just there */
};

RUNTIME_INLINE bool hotspot_is_interpreted(const struct hotspot_process *process, uint64_t pc)
{
    return pc - process->interpreter < process->interpreter_size;
}

/* The bytes at an address, the first in the low bits. */
RUNTIME_INLINE uint64_t hotspot_code_word(const uint8_t *code)
{
    uint64_t word;
    __builtin_memcpy(&word, code, sizeof word);
    return word;
}

/* A frame that awaits deoptimisation returns to a handler, which pushes its own address. */
RUNTIME_INLINE bool hotspot_is_deopt_handler(const uint8_t *code, uint64_t pc)
{
    const uint64_t call_next_and_subtract = 0x2c834800000000e8,
                   load_own_address = 0x41fffffff9158d4c;
    uint64_t word = hotspot_code_word(code);
    return word == call_next_and_subtract || word == load_own_address ||
           word == (pc << 16 | 0xba49);
}

/* Judges `step->caller`, and sets `step->target`. */
RUNTIME_INLINE enum hotspot_evidence hotspot_weigh_caller(struct runtime_walker *walker,
                                                          struct hotspot_step *step)
{
    enum { BEFORE = 16 };
    const struct hotspot_process *process = walker->process;
    const struct frame *caller = &step->caller;
    const uint8_t *code = step->code + BEFORE;
    step->target = 0;
    if (caller->pc - process->code_start >= process->code_size ||
        !runtime_read(walker, caller->pc - BEFORE, step->code, sizeof step->code))
        return HOTSPOT_REFUTED;
    if (caller->pc == process->continuations.return_barrier)
        return HOTSPOT_PLAUSIBLE;
    if (caller->pc == process->call_stub_return)
        return caller->fp - caller->sp < HOTSPOT_MAX_CALL_GAP ? HOTSPOT_FRAME_ABOVE
                                                              : HOTSPOT_REFUTED;

    uint64_t last = hotspot_code_word(code - 8);
    bool calls_r10 = last >> 40 == 0xd2ff41;
    if (calls_r10 && code[-13] == 0x49 && code[-12] == 0xba) /* movabs r10, TARGET */
        step->target = hotspot_code_word(code - 11);
    else if (code[-5] == 0xe8)
        step->target = caller->pc + (int32_t)(last >> 32);
    if (hotspot_blob_holds(&step->blob, step->target))
        return HOTSPOT_CALLS_BLOB;
    if (!hotspot_is_interpreted(process, caller->pc))
        return step->target || calls_r10 || hotspot_is_deopt_handler(code, caller->pc)
                   ? HOTSPOT_PLAUSIBLE
                   : HOTSPOT_REFUTED;

    uint64_t last_sp;
    if (caller->fp < caller->sp ||
        !runtime_read_stack(walker, caller->fp - HOTSPOT_LAST_SP, &last_sp))
        return HOTSPOT_REFUTED;
    if (process->version >= 22)
        last_sp = caller->fp + last_sp * sizeof last_sp;
    return last_sp - caller->sp < HOTSPOT_MAX_CALL_GAP ? HOTSPOT_FRAME_ABOVE : HOTSPOT_REFUTED;
}

/* eBPF has the verifier check this one once, rather than at each call. */
#ifdef __bpf__
__noinline int hotspot_weigh_in_kernel(void);
#define hotspot_weigh(walker, step) ((enum hotspot_evidence)hotspot_weigh_in_kernel())
#else
#define hotspot_weigh hotspot_weigh_caller
#endif

/* Proposes the caller whose sp is `cfa`. False if the stack can't be read there. */
RUNTIME_INLINE bool hotspot_propose(struct runtime_walker *walker, struct hotspot_step *step,
                                    uint64_t cfa, bool has_saved_fp)
{
    step->caller_record = cfa - 16;
    step->caller = (struct frame){.sp = cfa, .fp = step->frame.fp};
    return (!has_saved_fp || runtime_read_stack(walker, cfa - 16, &step->caller.fp)) &&
           runtime_read_stack(walker, cfa - 8, &step->caller.pc);
}

RUNTIME_INLINE enum hotspot_evidence hotspot_try(struct runtime_walker *walker,
                                                 struct hotspot_step *step, uint64_t cfa,
                                                 bool has_saved_fp)
{
    return hotspot_propose(walker, step, cfa, has_saved_fp) ? hotspot_weigh(walker, step)
                                                            : HOTSPOT_REFUTED;
}
