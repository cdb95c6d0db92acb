/* Files that shrink while they are mapped. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"
#include "symbols/mapped.h"
#include "target/binary.h"

enum { SIZE = 4096, MANY = 1000 };

/* The wait status of a child that reads a page which its file has lost. */
static int read_lost_page(bool is_ours)
{
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        binary_survive_shrinking();
        int fd = memfd_create("shrinking", 0);
        struct bytes last = {0};
        for (int i = 0; i < MANY; i++)
            last = usp_map_file(fd, 0, SIZE);
        if (!is_ours) {
            usp_unmap(last);
            last.data = mmap((void *)last.data, SIZE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0);
        }
        _exit(*(const volatile uint8_t *)last.data);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void a_lost_page_of_ours_reads_as_zeros(void **state)
{
    (void)state;
    assert_int_equal(read_lost_page(true), 0);
}

static void any_other_lost_page_is_still_a_fault(void **state)
{
    (void)state;
    assert_int_equal(WTERMSIG(read_lost_page(false)), SIGBUS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lost_page_of_ours_reads_as_zeros),
        cmocka_unit_test(any_other_lost_page_is_still_a_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
