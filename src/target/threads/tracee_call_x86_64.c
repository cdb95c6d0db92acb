/* Mends a call on x86-64.
 *
 * The rest of a transfer is made by the thread itself, in a detour that adds up the results and
 * returns to where the call would have. So it ends rightly whether or not we are still there.
 *
 * 1. The detour's code goes into the unused end of the vDSO, in a page that becomes the process's
 *    own. Its data goes below the red zone, as a signal's frame would.
 * 2. A thread that stops in the detour is taken out again, as if the program's call had
 *    just returned the total so far. So walks and signal handlers see the program's own stack.
 */
#include "target/threads/tracee_call.h"

#ifdef __x86_64__

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "target/procfs.h"
#include "target/threads/tracee.h"

enum {
    ERESTARTSYS = 512, /* the kernel's own results, which ask it to restart the call */
    ERESTARTNOHAND = 514,
    CODE_SEGMENT_32 = 0x23,
    CODE_SEGMENT_64 = 0x33,
    SYSCALL_INSTRUCTION = 0x050f,
    RED_ZONE_BYTES = 128,
    CODE_BYTES = 128,
};

/* What sp points to during a detour. */
struct detour {
    uint64_t pc, total;
    struct call call; /* the program's */
    struct call_rest rest;
};

#define DETOUR_STACK_BYTES (sizeof(struct detour) + RED_ZONE_BYTES)

/* A green thread may make system calls with only 800 bytes of stack left for wrappers and us. */
_Static_assert(DETOUR_STACK_BYTES <= 512, "a detour fits on a green thread's stack");

#pragma GCC visibility push(hidden)
extern const uint64_t detour_code[CODE_BYTES / 8];
extern const char detour_adding[], detour_leaving[]; /* instructions in it */
#pragma GCC visibility pop

/* Only inside a function can assembly be given offsets. Like a system call, the code keeps every
 * register but rax, rcx and r11. */
__attribute__((used)) static void assemble_detour_code(void)
{
    __asm__(".pushsection .rodata\n"
            ".balign 8\n"
            "detour_code:\n"
            "1: syscall\n"
            "   test %%rax, %%rax\n"
            "   jle 2f\n"
            "detour_adding:\n"
            "   add %%rax, %c[total](%%rsp)\n"
            "   mov %c[total](%%rsp), %%rax\n"
            "   cmp %c[second_at](%%rsp), %%rax\n"
            "   jne 2f\n"
            "   mov %c[number](%%rsp), %%rax\n"
            "   mov %c[second](%%rsp), %%rsi\n"
            "   mov %c[second]+8(%%rsp), %%rdx\n"
            "   jmp 1b\n"
            "2: mov %c[total](%%rsp), %%rax\n"
            "   mov %c[arguments](%%rsp), %%rdi\n"
            "   mov %c[arguments]+8(%%rsp), %%rsi\n"
            "   mov %c[arguments]+16(%%rsp), %%rdx\n"
            "   mov %c[arguments]+24(%%rsp), %%r10\n"
            "   mov %c[arguments]+32(%%rsp), %%r8\n"
            "   mov (%%rsp), %%rcx\n"
            "   add %[stack], %%rsp\n"
            "detour_leaving:\n"
            "   notrack jmp *%%rcx\n"
            ".org detour_code + %c[size]\n"
            ".popsection"
            :
            : [total] "i"(offsetof(struct detour, total)),
              [number] "i"(offsetof(struct detour, call.number)),
              [arguments] "i"(offsetof(struct detour, call.arguments)),
              [second_at] "i"(offsetof(struct detour, rest.second_at)),
              [second] "i"(offsetof(struct detour, rest.second_arguments)),
              [stack] "i"(DETOUR_STACK_BYTES), [size] "i"(CODE_BYTES));
}

static bool get_registers(pid_t tid, struct user_regs_struct *registers)
{
    return ptrace(PTRACE_GETREGS, tid, NULL, registers) == 0 && registers->cs == CODE_SEGMENT_64;
}

/* The sixth argument is the same in a transfer and in its rest. */
static void set_arguments(struct user_regs_struct *registers, const struct call *call)
{
    registers->rdi = call->arguments[0];
    registers->rsi = call->arguments[1];
    registers->rdx = call->arguments[2];
    registers->r10 = call->arguments[3];
    registers->r8 = call->arguments[4];
}

static uint64_t find_vdso_end(pid_t tid)
{
    g_autofree char *maps = procfs_read(tid, "maps");
    struct mapped_file file;
    bool executable;
    for (char *rest = maps; procfs_next_mapping(&rest, &file, &executable);)
        if (executable && strcmp(file.path, "[vdso]") == 0)
            return file.end;
    return 0;
}

/* Returns the code's address, or 0 if there is no room for it. */
static uint64_t install_code(pid_t tid)
{
    uint64_t address = find_vdso_end(tid) - CODE_BYTES, found[G_N_ELEMENTS(detour_code)];
    if (!process_read(tid, address, found, sizeof found))
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(found); i++)
        if (found[i] && found[i] != detour_code[i])
            return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(found); i++)
        if (found[i] != detour_code[i] &&
            ptrace(PTRACE_POKETEXT, tid, address + 8 * i, detour_code[i]) != 0)
            return 0;
    return address;
}

/* rax may also be the call's number again: the kernel puts that back when it is about to restart
 * the call, with the pc on its instruction, and when a seccomp filter traps it. */
static bool holds_result(pid_t tid, const struct user_regs_struct *registers)
{
    uint16_t around[2];
    struct thread_status status;
    return process_read(tid, registers->rip - sizeof *around, around, sizeof around) &&
           around[0] == SYSCALL_INSTRUCTION && around[1] != SYSCALL_INSTRUCTION &&
           (registers->rax != registers->orig_rax ||
            (tracee_status(tid, &status) && !(status.pending_signals >> (SIGSYS - 1) & 1)));
}

static bool begin_detour(pid_t tid, const struct call *call, struct user_regs_struct *registers)
{
    struct detour detour = {.pc = registers->rip, .total = registers->rax, .call = *call};
    uint64_t sp = registers->rsp - DETOUR_STACK_BYTES;
    if (!call_find_rest(tid, call, detour.total, sp + offsetof(struct detour, rest),
                        &detour.rest) ||
        !holds_result(tid, registers))
        return false;
    set_arguments(registers, &detour.rest.first);
    registers->rax = call->number;
    registers->orig_rax = -1;
    registers->rsp = sp;
    registers->rip = install_code(tid);
    struct iovec ours = {&detour, sizeof detour}, theirs = {(void *)sp, sizeof detour};
    return registers->rip && process_vm_writev(tid, &ours, 1, &theirs, 1, 0) == sizeof detour;
}

/* As call_can_repeat, by the numbers of i386. */
static bool i386_call_can_repeat(uint64_t number)
{
    static const uint16_t calls[] = {
        256, 319, 441,                     /* epoll_wait, epoll_pwait, epoll_pwait2 */
        117, 420, 177, 421,                /* ipc, semtimedop, both rt_sigtimedwait */
        247, 426,                          /* io_getevents, io_uring_enter */
        102, 362, 364,                     /* socketcall, connect, accept4 */
        337, 345, 369, 370, 371, 372, 417, /* the sends and receives */
        3,   4,   145, 146,                /* read, write, readv, writev */
        187, 239, 313, 355, 377,           /* both sendfile, splice, getrandom, copy_file_range */
    };
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        if (calls[i] == number)
            return true;
    return false;
}

/* There is no detour for 32-bit code, so only a call that has done nothing is mended. */
static void mend_i386_call(pid_t tid, struct user_regs_struct *registers)
{
    if ((int32_t)registers->rax != -EINTR || !i386_call_can_repeat(registers->orig_rax))
        return;
    registers->rax = -ERESTARTNOHAND;
    ptrace(PTRACE_SETREGS, tid, NULL, registers);
}

void tracee_call_before_resume(pid_t tid, bool mend)
{
    struct user_regs_struct r = {0};
    if (!mend || !get_registers(tid, &r)) {
        if (r.cs == CODE_SEGMENT_32)
            mend_i386_call(tid, &r);
        return;
    }
    struct call call = {(int64_t)r.orig_rax, {r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9}};
    if ((int64_t)r.rax == -EINTR && call_can_repeat(&call))
        r.rax = -ERESTARTNOHAND; /* which is EINTR again, should a handler run first */
    else if ((int64_t)r.rax <= 0 || !begin_detour(tid, &call, &r))
        return;
    ptrace(PTRACE_SETREGS, tid, NULL, &r);
}

/* `at` is the next instruction, in our own copy of the code. */
static bool leave_detour(pid_t tid, const char *at, struct user_regs_struct *registers)
{
    struct detour detour;
    if (at == detour_leaving) {
        registers->rip = registers->rcx;
        return true;
    }
    if (!process_read(tid, registers->rsp, &detour, sizeof detour))
        return false;
    bool has_result = at > (const char *)detour_code && at <= detour_adding;
    int64_t result = has_result ? (int64_t)registers->rax : -EINTR;
    bool has_ended = result <= 0 && result != -EINTR && result > -ERESTARTSYS;
    set_arguments(registers, &detour.call);
    registers->orig_rax = has_ended ? -1 : detour.call.number;
    registers->rax = detour.total + MAX(result, 0);
    registers->rip = detour.pc;
    registers->rsp += DETOUR_STACK_BYTES;
    return true;
}

/* The instruction at `pc` in our own copy of the code, or NULL if it is not in a detour. */
static const char *find_in_detour(pid_t tid, uint64_t pc)
{
    uint64_t offset = (pc + CODE_BYTES) % PAGE_SIZE, code[G_N_ELEMENTS(detour_code)];
    return offset < CODE_BYTES && process_read(tid, pc - offset, code, sizeof code) &&
                   memcmp(code, detour_code, sizeof code) == 0
               ? (const char *)detour_code + offset
               : NULL;
}

void tracee_call_after_stop(pid_t tid)
{
    struct user_regs_struct r;
    const char *at = get_registers(tid, &r) ? find_in_detour(tid, r.rip) : NULL;
    if (at && leave_detour(tid, at, &r))
        ptrace(PTRACE_SETREGS, tid, NULL, &r);
}

void tracee_call_see_through(pid_t tid, struct blocked_thread *blocked)
{
    const char *at = find_in_detour(tid, blocked->pc);
    if (at && at != detour_leaving &&
        process_read(tid, blocked->sp + offsetof(struct detour, pc), &blocked->pc,
                     sizeof blocked->pc))
        blocked->sp += DETOUR_STACK_BYTES;
}

void tracee_call_before_stop(G_GNUC_UNUSED pid_t tid)
{
}

bool tracee_call_is_fragile(pid_t tid)
{
    struct blocked_thread blocked;
    return tracee_blocked(tid, &blocked) && call_may_time_out(tid, &blocked.call);
}

#endif
