/* Which kernels the eBPF sampler keeps off. */
#include "sources/kernel_version.h"
#include "support/test.h"

static void kernels_that_could_hang_are_refused(void **state)
{
    (void)state;
    assert_non_null(kernel_problem("5.15.0-91-generic", "#101-Ubuntu SMP"));
    assert_non_null(kernel_problem("5.19.0-50-generic", "#50-Ubuntu SMP"));
    assert_non_null(kernel_problem("6.1.25-37.47.amzn2023.x86_64", "#1 SMP"));
    assert_non_null(
        kernel_problem("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)"));
    assert_non_null(kernel_problem("6.1.0-rpi3-rpi-v8", "#1 SMP Debian 1:6.1.21-1+rpt1"));
    assert_non_null(kernel_problem("6.2.16", "#1"));
    assert_non_null(kernel_problem("6.3.9", "#1"));
    assert_non_null(kernel_problem("6.1.35", "#1"));
}

static void fixed_kernels_are_used(void **state)
{
    (void)state;
    assert_null(
        kernel_problem("6.1.0-18-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)"));
    assert_null(kernel_problem("6.12.47+rpt-rpi-2712", "#1 SMP PREEMPT Debian 1:6.12.47-1+rpt1"));
    assert_null(kernel_problem("6.1.36", "#1"));
    assert_null(kernel_problem("6.3.10", "#1"));
    assert_null(kernel_problem("6.4.0", "#1"));
    assert_null(kernel_problem("6.5.0-14-generic", "#14-Ubuntu SMP"));
    assert_null(kernel_problem("7.0", "#1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_that_could_hang_are_refused),
        cmocka_unit_test(fixed_kernels_are_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
