/* System calls that are safe anywhere: no cancellation point, no interposer, errno untouched. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

struct syscall_arguments {
    long values[6];
};

static inline long quiet_syscall_with(long number, struct syscall_arguments arguments)
{
    const long *a = arguments.values;
    int saved_errno = errno;
    long result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    result = result == -1 ? -errno : result;
    errno = saved_errno;
    return result;
}

/* Returns the result, or the error negated. */
#define QUIET_SYSCALL(number, ...) \
    quiet_syscall_with(number, (struct syscall_arguments){{__VA_ARGS__}})
