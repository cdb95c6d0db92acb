/* What is kept of a process's title. */
#include "sources/live/role.h"

#include <glib.h>

#include "support/test.h"

static void a_role_is_kept_and_nothing_else(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"postgres: walwriter ", "postgres: walwriter"},
        {"postgres: 15/main: background writer ", "postgres: background writer"},
        {"postgres: 15/main: alice shop 10.1.2.3(51234) SELECT", "postgres: backend"},
        {"postgres: alice shop ::1(51234) idle", "postgres: backend"},
        {"postgres: worker shop [local] idle", "postgres: backend"},
        {"postgres: walsender alice 10.1.2.3(51234) streaming 0/3000148", "postgres: walsender"},
        {"postgres: autovacuum worker shop", "postgres: autovacuum worker"},
        {"nginx: master process /usr/sbin/nginx -g daemon on; pid: x", "nginx: master"},
        {"nginx: worker process is shutting down", "nginx: worker"},
        {"gunicorn: worker [shop:app]", "gunicorn: worker"},
        {"php-fpm: pool alice", "php-fpm: pool"},
        {"redis-rdb-bgsave 10.1.2.3:6379", "redis-rdb-bgsave"},
        {"redis-server 10.1.2.3:6379", "none"},
        {"sshd: alice@pts/0", "none"},
        {"sshd: masterson [priv]", "none"},
        {"/home/alice/bin/x: worker", "none"},
        {"x: \xff\xfe(1", "none"},
        {": worker", "none"},
        {"", "none"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *role = role_of_title(cases[i][0]);
        assert_string_equal(role ? role : "none", cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_role_is_kept_and_nothing_else)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
