/* Capture from a hardware shadow stack: x86 CET or Arm GCS.
 *
 * The CPU pushes each return address there. To deliver a signal, Linux pushes a token and then the
 * trampoline's address. The interrupted pc is not recorded, so the interrupted function is missing
 * from a walk that passes through a signal.
 */
#include "capture/methods.h"

enum entry_kind { RETURN_ADDRESS, SIGNAL_TOKEN, BOTTOM };

static enum entry_kind classify(const struct arch *arch, const uint64_t *entry)
{
    if (*entry == 0)
        return BOTTOM;
    /* x86 saves the old shadow stack pointer with bit 63 set. Arm's token is the address of its
     * own page, with none of the low bits that make a token valid for switching stacks. */
    if (arch == &usp_x86_64)
        return *entry >> 63 ? SIGNAL_TOKEN : RETURN_ADDRESS;
    return *entry == memory_page_of((uintptr_t)entry) ? SIGNAL_TOKEN : RETURN_ADDRESS;
}

struct capture_result usp_capture_by_shadow_stack(struct capture_request request,
                                                  const struct arch *arch, const uint64_t *top,
                                                  struct frame first)
{
    struct capture_result result = {0, 0, UNSPOOL_END_WHOLE};
    bool started = false;
    /* x86 marks no bottom: the stack ends with its mapping, below a guard page. */
    for (const uint64_t *entry = top; (uintptr_t)entry % MEMORY_PAGE_SIZE ||
                                      usp_memory_readable((uintptr_t)entry, sizeof *entry);
         entry++) {
        enum entry_kind kind = classify(arch, entry);
        if (kind == BOTTOM)
            break;
        uint64_t word = *entry;
        if (!started) {
            started = first.interrupted ? kind == SIGNAL_TOKEN : word == first.pc;
            word = frame_word(&first);
        } else if (kind == SIGNAL_TOKEN) {
            continue;
        }
        if (started && !capture_store(&request, &result, word))
            return result;
    }
    result.end = started ? UNSPOOL_END_WHOLE : UNSPOOL_END_BAD_ADDRESS;
    return result;
}
