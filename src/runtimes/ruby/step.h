/* The step out of YJIT's code, which has no CFI and leaves the frame pointer alone.
 *
 * It has one native frame however many Ruby frames it runs: the return address, three saved
 * registers, and a few more around some calls. So the first return address on the stack is its own.
 */
#pragma once

#include "runtimes/ruby/layout.h"
#include "runtimes/walker.h"

/* Of a register, or of a function that has since jumped. A core may lack the code. */
RUNTIME_INLINE bool ruby_follows_call(struct runtime_walker *walker, uint64_t address)
{
    uint8_t code[5];
    return !runtime_read(walker, address - sizeof code, code, sizeof code) ||
           (code[3] == 0xff && code[4] >> 3 == 0xd0 >> 3) || code[0] == 0xe8;
}

RUNTIME_INLINE enum step_result ruby_step(struct runtime_walker *walker, struct rule rule,
                                          struct frame *frame)
{
    enum { SAVED_BYTES = 24, MOST_SLOTS = 8, ALIGNMENT = 16 };
    (void)rule;
    const struct ruby_process *ruby = walker->process;
    if (frame->pc - ruby->jit_start >= ruby->jit_size)
        return STEP_NOT_PACKED;
    /* The ABI puts a return address at an odd word. */
    uint64_t slot = (frame->sp + (frame->interrupted ? 0 : SAVED_BYTES)) | 8, word;
    for (int i = 0; i < MOST_SLOTS; i++, slot += ALIGNMENT) {
        if (!runtime_read_stack(walker, slot, &word))
            return STEP_UNREADABLE;
        if (word - ruby->code_start < ruby->code_size && ruby_follows_call(walker, word)) {
            /* It has no name, but says that the step owes nothing to the mappings. */
            runtime_push(walker, (struct runtime_frame){0});
            *frame = (struct frame){.pc = word, .sp = slot + 8, .fp = frame->fp};
            return STEP_DONE;
        }
    }
    return STEP_NOT_PACKED;
}
