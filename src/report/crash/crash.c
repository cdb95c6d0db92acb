/* From an unhandled signal to the end of the process.
 *
 * 1. One thread reports. Any other that crashes meanwhile stops, and is listed in the report.
 * 2. Each step is guarded, and so has an end. A step that fails makes the report poorer.
 * 3. The signal is queued again with its first details, and delivered as the handler returns. The
 *    exit status and the core are then those of the fault itself.
 */
#include "report/crash.h"

#include <stdatomic.h>
#include <sys/resource.h>

#include "capture/capture.h"
#include "capture/memory.h"

enum {
    STEP_MS = 5000,
    ALL_STEPS_MS = 12 * STEP_MS, /* more than all but the helper's can take */
    THREAD_WAIT_MS = 1000,
    SPARE_DESCRIPTORS = 4,
    /* Eight times what a usual stack holds of the smallest frames. */
    AMPLE_FRAMES = 4 << 20,
    AMPLE_TEXT = 32 << 20,
    RESERVE_FRAMES = 1024,
    RESERVE_TEXT = 32 << 10,
};

void (*_Atomic usp_crash_hook)(void);

/* | pid:32 | tid:32 |. With the pid, a claim from before a fork, or by a vfork child, is void. */
static _Atomic uint64_t reporter;
static _Atomic int fatal_signal;

/* All of this belongs to the reporting thread. */
static struct report {
    struct crash crash;
    struct namer namer;
    uint64_t *frames; /* half for the crashed thread, half for each of the others in turn */
    size_t frame_capacity;
    char *text, *reply;
    size_t text_capacity;
    int fd;
    struct writer out;
    size_t reply_size;
} report;

/* For when no memory is left. */
static uint64_t reserve_frames[2 * RESERVE_FRAMES];
static char reserve_text[2 * RESERVE_TEXT];

static _Noreturn void stay_stopped(struct stopped_thread *thread, int number)
{
    usp_stay_stopped(thread, usp_crash_settings.timeout_ms + ALL_STEPS_MS, number);
}

static void on_signal_during_report(int number, siginfo_t *info, void *ucontext)
{
    (void)number;
    if (own_tid() == (int)(uint32_t)reporter)
        usp_guard_signal(info);
    else
        stay_stopped(&(struct stopped_thread){.tid = own_tid(),
                                              .pthread = (uintptr_t)pthread_self(),
                                              .ucontext = ucontext},
                     fatal_signal);
}

static void take_over_signals(void)
{
    /* Borrow the restorer that the kernel needs from an action that has just worked. */
    struct kernel_action action = {0};
    swap_kernel_action(fatal_signal, NULL, &action);
    action.handler = on_signal_during_report;
    action.flags = (action.flags & ~(SA_RESETHAND | SA_NODEFER)) | SA_SIGINFO | SA_ONSTACK;
    action.mask = UINT64_MAX;
    for (int number = 1; number <= STOP_SIGNAL; number++)
        if (is_crash_signal(number) || number == STOP_SIGNAL)
            swap_kernel_action(number, &action, NULL);
}

static void find_memory(void)
{
    uint64_t *frames = usp_memory_map(2 * sizeof *frames * AMPLE_FRAMES);
    report.frames = frames ? frames : reserve_frames;
    report.frame_capacity = frames ? AMPLE_FRAMES : RESERVE_FRAMES;
    char *text = usp_memory_map(2 * (size_t)AMPLE_TEXT);
    report.text = text ? text : reserve_text;
    report.text_capacity = text ? AMPLE_TEXT : RESERVE_TEXT;
    report.reply = report.text + report.text_capacity;
}

/* A program that has run out of descriptors is about to lose them all anyway. */
static void find_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur > INT_MAX)
        return;
    int last = limit.rlim_cur - 1;
    for (int fd = last; fd >= last - SPARE_DESCRIPTORS && fd > STDERR_FILENO; fd--)
        if (fd != usp_crash_settings.fd)
            QUIET_SYSCALL(SYS_close, fd);
}

static size_t count_stopped(void)
{
    size_t count = 0;
    for (const struct stopped_thread *each = usp_stopped_threads(); each; each = each->next)
        count++;
    return count;
}

static void stop_threads(void)
{
    find_descriptors();
    size_t count = usp_stop_threads();
    /* A signalled thread runs no more of its own code, so wait only if its stack is wanted. */
    for (int ms = 0; ms < THREAD_WAIT_MS && count_stopped() < count &&
                     (usp_crash_settings.flags & UNSPOOL_CRASH_ALL_THREADS);
         ms++)
        sleep_ms(1);
}

/* If the signal was raised by the handler of a fault, that fault is what the user is after. */
static void find_first_fault(struct crash *crash)
{
    struct passed_fault fault;
    if (!signal_was_sent(crash->thread.info) || crash->thread.info->si_pid != own_pid() ||
        !usp_crash_last_passed_fault(crash->thread.tid, &fault))
        return;
    for (size_t i = 0; i < crash->stack.depth; i++) {
        if ((crash->stack.frames[i] & ~FRAME_INFERRED) != (fault.pc | FRAME_INTERRUPTED))
            continue;
        crash->first_fault = fault;
        /* A handler that only raises it again, as an interpreter's may, adds nothing. */
        if (fault.info.si_signo == fatal_signal) {
            crash->thread.info = &crash->first_fault.info;
            crash->thread.ucontext = fault.ucontext;
            crash->stack.frames += i;
            crash->stack.depth -= i;
        }
        return;
    }
}

static void find_abort_reason(void)
{
    usp_find_abort_reason(&report.crash);
}

static void call_back(void)
{
    usp_crash_settings.callback(report.fd, usp_crash_settings.callback_data);
}

static void capture(void)
{
    struct stack *stack = &report.crash.stack;
    *stack = (struct stack){.frames = report.frames, .end = UNSPOOL_END_UNREADABLE};
    stack->depth = usp_capture_context(report.crash.thread.ucontext, report.frames,
                                       report.frame_capacity, &stack->end);
    find_first_fault(&report.crash);
}

static void open_output(void)
{
    report.fd = usp_open_crash_output();
}

static void write_summary(void)
{
    report.out = writer_over(report.text, report.text_capacity, report.fd);
    usp_put_crash_summary(&report.out, &report.crash);
    usp_flush(&report.out);
}

/* What fills the buffer goes straight out, and the rest waits there for the helper. */
static void compose_stacks(void)
{
    report.out = writer_over(report.text, report.text_capacity, report.fd);
    usp_put_crash_stacks(&report.out, &report.crash,
                         (struct crash_workspace){&report.namer,
                                                  report.frames + report.frame_capacity,
                                                  report.frame_capacity});
}

static void ask_helper(void)
{
    report.reply_size = usp_helper_run((struct bytes){(uint8_t *)report.text, report.out.used},
                                       report.reply, report.text_capacity);
}

static void write_stacks(void)
{
    if (report.reply_size)
        usp_write_all(report.fd, report.reply, report.reply_size);
    else
        usp_flush(&report.out);
}

static void report_stacks(void)
{
    if (!usp_guard(compose_stacks, STEP_MS)) {
        report.namer = (struct namer){.nameless = true};
        usp_guard(compose_stacks, STEP_MS);
    }
    if (usp_crash_settings.helper[0] && report.out.used == report.out.total)
        usp_guard(ask_helper, usp_crash_settings.timeout_ms + STEP_MS);
    usp_guard(write_stacks, STEP_MS);
}

static void make_report(void)
{
    take_over_signals();
    usp_guard(stop_threads, STEP_MS);
    find_memory();
    usp_guard(capture, STEP_MS);
    if (fatal_signal == SIGABRT)
        usp_guard(find_abort_reason, STEP_MS);
    if (usp_crash_settings.path[0])
        usp_guard(open_output, STEP_MS);
    bool can_write = usp_guard(write_summary, STEP_MS);
    if (usp_crash_hook)
        usp_guard(usp_crash_hook, 2 * STEP_MS);
    if (can_write)
        report_stacks();
    if (usp_crash_settings.callback)
        usp_guard(call_back, STEP_MS);
}

/* qemu-user takes a queued fault for one of its own, and exits. It is known by a call it lacks. */
static bool is_emulated(void)
{
    return QUIET_SYSCALL(SYS_get_robust_list, 0) == -ENOSYS;
}

static void die_on_return(const siginfo_t *info, ucontext_t *ucontext)
{
    int number = info->si_signo;
    /* The kernel would drop the signal, since this is the first process of a container. */
    if (own_pid() == 1 && (signal_was_sent(info) || number == SIGTRAP))
        _exit(128 + number);
    swap_kernel_action(number, &(struct kernel_action){0}, NULL);
    if (is_emulated() ||
        QUIET_SYSCALL(SYS_rt_tgsigqueueinfo, own_pid(), own_tid(), number, (long)info) != 0)
        QUIET_SYSCALL(SYS_tgkill, own_pid(), own_tid(), number);
    uint64_t all_others = ~SIGNAL_BIT(number);
    memcpy(&ucontext->uc_sigmask, &all_others, sizeof all_others);
}

void usp_crash(const siginfo_t *info, void *ucontext)
{
    change_signal_mask(SIG_SETMASK, UINT64_MAX);
    struct stopped_thread thread = {
        .tid = own_tid(), .pthread = (uintptr_t)pthread_self(), .ucontext = ucontext, .info = info};
    uint64_t claim = (uint64_t)own_pid() << 32 | thread.tid, before = reporter;
    while (before >> 32 != claim >> 32 && !atomic_compare_exchange_weak(&reporter, &before, claim))
        continue;
    if (before != claim && before >> 32 == claim >> 32)
        stay_stopped(&thread, info->si_signo);
    if (before != claim) {
        if (before)
            usp_forget_stopped_threads();
        fatal_signal = info->si_signo;
        memset(&report, 0, sizeof report);
        report.crash.thread = thread;
        report.namer.thorough = true;
        report.fd = usp_crash_settings.fd;
        usp_call_on_report_stack(make_report);
    }
    die_on_return(report.crash.thread.info, ucontext);
}

void usp_crash_wait_for_report(void)
{
    if ((int)(reporter >> 32) == own_pid() && (int)(uint32_t)reporter != own_tid())
        stay_stopped(NULL, fatal_signal ? fatal_signal : SIGABRT);
}
