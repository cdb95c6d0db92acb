/* Times, durations and sizes. The expected times come from GNU date. */
#include "support/test.h"

#include <stdlib.h>

#include "store/units.h"

#define NOW      1772375400 /* 2026-03-01T14:30:00Z, which is 09:30 in the zone below */
#define MIDNIGHT 1772341200 /* of that day, there */

static void times_are_read_as_people_type_them(G_GNUC_UNUSED void **state)
{
    static const struct {
        const char *text;
        int64_t time;
    } cases[] = {
        {"now", NOW},
        {"2h", NOW - 7200},
        {"-2H", NOW - 7200},
        {"now-2h", NOW - 7200},
        {" 2 hours ago\r\n", NOW - 7200},
        {"1h30m", NOW - 5400},
        {"1.5h", NOW - 5400},
        {"7d", NOW - 604800},
        {"1w", NOW - 604800},
        {"9999w", 0},
        {"Today", MIDNIGHT},
        {"yesterday", MIDNIGHT - 86400},
        {"@1772375400", NOW},
        {"2026-03-01", MIDNIGHT},
        {"2026/3/1", MIDNIGHT},
        {"2026-03-01 9:30", NOW},
        {"2026-03-01 09:30:00", NOW},
        {"2026-07-01 00:00", 1782878400}, /* summer time */
        {"2026-03-01T14:30:00Z", NOW},
        {"2026-03-01t14:30:00.999z", NOW},
        {"2026-03-01 14:30 UTC", NOW},
        {"2026-03-01T20:00:00+05:30", NOW},
        {"2026-03-01 06:30:00 -0800", NOW},
        {"2026-3-1 6:30-08", NOW},
        {"2016-12-31T23:59:60Z", 1483228799},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        int64_t time = -1;
        if (!parse_time(cases[i].text, NOW, &time, NULL) || time != cases[i].time)
            fail_msg("'%s' gave %lld", cases[i].text, (long long)time);
    }
}

static void what_is_ambiguous_or_impossible_is_refused(G_GNUC_UNUSED void **state)
{
    static const char *const cases[] = {
        "",
        "15",
        "1M",
        "1y",
        "2h30",
        "01/02/2026",
        "26-03-01",
        "2026-02-30",
        "2026-03-01-05",
        "2026-03-01 25:00",
        "2026-03-01 2:30 pm",
        "2026-03-01T14:30+25:00",
        "14:30",
        "\xff",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        int64_t time;
        g_autoptr(GError) error = NULL;
        if (parse_time(cases[i], NOW, &time, &error))
            fail_msg("'%s' gave %lld", cases[i], (long long)time);
        assert_non_null(strstr(error->message, "is not a time"));
    }
}

static void a_duration_is_at_least_a_second(G_GNUC_UNUSED void **state)
{
    int64_t seconds;
    assert_true(parse_duration("2 weeks 1d", &seconds, NULL));
    assert_int_equal(seconds, 15 * 86400);
    assert_false(parse_duration("0s", &seconds, NULL));
    assert_false(parse_duration("-1h", &seconds, NULL));
}

static void a_size_needs_its_unit(G_GNUC_UNUSED void **state)
{
    uint64_t bytes;
    assert_true(parse_size("500M", &bytes, NULL));
    assert_int_equal(bytes, 524288000);
    assert_true(parse_size("1.5 gib", &bytes, NULL));
    assert_int_equal(bytes, 1610612736);
    assert_false(parse_size("500", &bytes, NULL));
    assert_false(parse_size("0G", &bytes, NULL));
}

int main(void)
{
    setenv("TZ", "EST5EDT,M3.2.0,M11.1.0", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_as_people_type_them),
        cmocka_unit_test(what_is_ambiguous_or_impossible_is_refused),
        cmocka_unit_test(a_duration_is_at_least_a_second),
        cmocka_unit_test(a_size_needs_its_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
