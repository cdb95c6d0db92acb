/* The step between Go's stacks, as eBPF runs it. */
#include "runtimes/go/table/step.h"
#include "runtimes/walker.h"

RUNTIME_INLINE bool go_read_word(void *walker, uint64_t address, uint64_t *word)
{
    return runtime_read(walker, address, word, sizeof *word);
}

RUNTIME_INLINE enum step_result go_step_in_kernel(struct runtime_walker *walker, struct rule rule,
                                                  struct frame *frame)
{
    struct go_registers registers = {0};
    if (walker->is_aarch64) {
        runtime_register(walker, GO_AARCH64_PC, &registers.pc);
        runtime_register(walker, GO_AARCH64_G, &registers.g);
        runtime_register(walker, GO_AARCH64_SAVED_SP, &registers.saved_sp);
    } else {
        runtime_register(walker, GO_X86_PC, &registers.pc);
        runtime_register(walker, GO_X86_G, &registers.g);
        runtime_register(walker, GO_X86_SAVED_SP, &registers.saved_sp);
    }
    return go_step(rule, frame, &registers, walker->is_aarch64, go_read_word, walker);
}

#define RUNTIME_STEP go_step_in_kernel
