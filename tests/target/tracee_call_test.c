/* A state of a stopped thread that is too brief to be met on purpose, and so is made by hand. */
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"
#include "target/threads/tracee.h"
#include "target/threads/tracee_call.h"

#ifdef __x86_64__

enum { SIZE = 1000, CALL_BYTES = 2 };

/* Exits with 0 if one call receives all of the bytes. */
static pid_t start_receiver(int socket)
{
    char buffer[SIZE];
    pid_t pid = fork();
    if (pid == 0)
        _exit(recv(socket, buffer, SIZE, MSG_WAITALL) != SIZE);
    struct blocked_thread blocked;
    while (!tracee_blocked(pid, &blocked) || blocked.call.number != SYS_recvfrom)
        usleep(1000);
    return pid;
}

static struct tracee_event stop(pid_t pid)
{
    struct tracee_event event;
    assert_int_equal(ptrace(PTRACE_SEIZE, pid, NULL, NULL), 0);
    tracee_interrupt(pid);
    while (!tracee_poll(pid, &event))
        usleep(1000);
    return event;
}

static void a_call_about_to_restart_is_not_taken_for_a_short_one(G_GNUC_UNUSED void **state)
{
    int ends[2], status;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t pid = start_receiver(ends[0]);
    struct tracee_event event = stop(pid);

    /* What the kernel does last, before it looks once more for a request to stop. */
    struct user_regs_struct registers;
    assert_int_equal(ptrace(PTRACE_GETREGS, pid, NULL, &registers), 0);
    registers.rax = registers.orig_rax;
    registers.rip -= CALL_BYTES;
    assert_int_equal(ptrace(PTRACE_SETREGS, pid, NULL, &registers), 0);
    tracee_release(&event);

    assert_int_equal(write(ends[1], (char[SIZE]){0}, SIZE), SIZE);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

#else

static void a_call_about_to_restart_is_not_taken_for_a_short_one(G_GNUC_UNUSED void **state)
{
    print_message("only x86-64 finishes calls\n");
    skip();
}

#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_about_to_restart_is_not_taken_for_a_short_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
