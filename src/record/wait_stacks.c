/* Goes by the names of the kernel's functions. One that is not known here is only left in. */
#include "record/wait_stacks.h"

#include "profile/views/waits.h"

/* The kernel itself leaves these out of the stack of a thread that is asleep. */
static const char *const scheduler[] = {
    "__schedule*",       "schedule",     "schedule_*", "io_schedule*",
    "preempt_schedule*", "do_nanosleep", NULL};

/* Our program's, which has no name once it is unloaded, the tracepoint's, and those that every
 * wake-up passes through. */
static const char *const waking[] = {"[kernel]",      "bpf_*",           "__bpf_*",
                                     "__traceiter_*", "try_to_wake_up*", "wake_up_*",
                                     "__wake_up*",    "*_wake_function", NULL};

/* On x86-64, with FRED too, and on AArch64. */
static const char *const interrupt_entries[] = {
    "asm_sysvec_*", "asm_common_interrupt", "fred_extint", "el?*_64_irq", "el?*_64_fiq", NULL};

static bool is_kernel_function(const struct profile *profile, uint32_t id, const char *const *names)
{
    const struct profile_frame *frame = profile_frame(profile, id);
    return frame->kind == FRAME_KERNEL &&
           name_matches_any(profile_string(profile, frame->function), names);
}

static void append_without_leaves(const struct profile *profile, struct profile_stack stack,
                                  const char *const *names, GArray *out)
{
    size_t first = 0;
    while (first + 1 < stack.depth && is_kernel_function(profile, stack.frames[first], names))
        first++;
    g_array_append_vals(out, stack.frames + first, stack.depth - first);
}

static void append_waker(struct profile *profile, struct wait wait, GArray *out)
{
    for (size_t i = 0; i < wait.waker.depth; i++)
        if (is_kernel_function(profile, wait.waker.frames[i], interrupt_entries)) {
            wait.waker.depth = i + 1;
            wait.waker_process = profile_intern_frame(
                profile, (struct profile_frame){.function = profile_intern(profile, INTERRUPT_NAME),
                                                .kind = FRAME_LIBRARY});
        }
    append_without_leaves(profile, wait.waker, waking, out);
    g_array_append_val(out, wait.waker_process);
}

uint32_t wait_stack_tidy(struct profile *profile, uint32_t stack)
{
    struct wait wait = wait_of_stack(profile, profile_stack(profile, stack));
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    if (wait.waker_process)
        append_waker(profile, wait, frames);
    if (wait.waker_process || wait.is_runnable)
        g_array_append_val(frames, wait.waiter.frames[-1]);
    append_without_leaves(profile, wait.waiter, scheduler, frames);
    return profile_intern_stack(profile, (const uint32_t *)frames->data, frames->len);
}
