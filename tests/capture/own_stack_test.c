/* Which memory counts as a thread's own stack, against what pthread_getattr_np says. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture/own_stack.h"
#include "support/test.h"

enum { STACK_SIZE = 4 << 20 };

/* Returns its argument if the whole stack is reached, and nothing below it. */
static void *reaches_just_its_stack(void *token)
{
    pthread_attr_t attributes;
    void *start;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &start, &size);
    pthread_attr_destroy(&attributes);
    bool right = usp_own_stack_reach((uintptr_t)__builtin_frame_address(0)) &&
                 usp_own_stack_reach((uintptr_t)start) &&
                 !usp_own_stack_reach((uintptr_t)start - 8);
    return right ? token : NULL;
}

static void run_in_thread(void *(*function)(void *), const pthread_attr_t *attributes)
{
    pthread_t thread;
    void *result;
    assert_int_equal(pthread_create(&thread, attributes, function, &result), 0);
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_non_null(result);
}

static void a_guard_page_ends_it(void **state)
{
    (void)state;
    run_in_thread(reaches_just_its_stack, NULL);
}

static void readable_memory_below_a_stack_with_no_guard_is_not_its_own(void **state)
{
    (void)state;
    char *memory =
        mmap(NULL, 2 * STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, memory + STACK_SIZE + 256, STACK_SIZE - 256);
    run_in_thread(reaches_just_its_stack, &attributes);
    pthread_attr_destroy(&attributes);
}

static void *check_in_child(void *token)
{
    if (fork() == 0)
        _exit(!usp_own_stack_reach((uintptr_t)__builtin_frame_address(0)));
    int status;
    return wait(&status) > 0 && status == 0 ? token : NULL;
}

static void a_thread_that_forks_keeps_its_stack_in_the_child(void **state)
{
    (void)state;
    run_in_thread(check_in_child, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_guard_page_ends_it),
        cmocka_unit_test(readable_memory_below_a_stack_with_no_guard_is_not_its_own),
        cmocka_unit_test(a_thread_that_forks_keeps_its_stack_in_the_child),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
