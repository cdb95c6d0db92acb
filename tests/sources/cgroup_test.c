/* Which of a process's cgroups labels its samples. */
#include <glib.h>

#include "sources/live/cgroup.h"
#include "support/test.h"

static void assert_chosen(const char *memberships, const char *expected)
{
    g_autofree char *chosen = cgroup_choose(memberships);
    assert_string_equal(chosen, expected);
}

static void v2_has_one_path(void **state)
{
    (void)state;
    assert_chosen("0::/system.slice/a:b.service\n", "/system.slice/a:b.service");
    assert_chosen("0::/\n", "/");
    assert_null(cgroup_choose(NULL));
}

static void a_container_under_v1_is_not_its_runtime(void **state)
{
    (void)state;
    assert_chosen("5:cpu,cpuacct:/docker/ab\n4:perf_event:/docker/ab\n1:name=systemd:/docker/ab\n"
                  "0::/system.slice/containerd.service\n",
                  "/docker/ab");
    assert_chosen("3:cpuset:/other\n2:cpuacct,cpu:/kubepods/ab\n0::/\n", "/kubepods/ab");
}

static void a_service_under_v1_is_not_its_slice(void **state)
{
    (void)state;
    assert_chosen("5:cpu,cpuacct:/system.slice\n4:perf_event:/\n"
                  "1:name=systemd:/system.slice/cron.service\n",
                  "/system.slice/cron.service");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(v2_has_one_path),
        cmocka_unit_test(a_container_under_v1_is_not_its_runtime),
        cmocka_unit_test(a_service_under_v1_is_not_its_slice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
