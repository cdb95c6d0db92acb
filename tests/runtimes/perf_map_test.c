/* Perf maps and jitdumps, as they grow under a process: this one. */
#include "support/test.h"

#include <glib.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "runtimes/perf_map/names.h"
#include "target/clock.h"

static char *map_path, *dump_path;
static struct jit_names *names;

static int set_up(void **state)
{
    (void)state;
    map_path = g_strdup_printf("/tmp/perf-%d.map", getpid());
    dump_path = g_strdup_printf("%s/jit-%d.dump", g_get_tmp_dir(), getpid());
    unlink(map_path);
    unlink(dump_path);
    names = jit_names_new(getpid());
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    unlink(map_path);
    unlink(dump_path);
    g_free(map_path);
    g_free(dump_path);
    jit_names_free(names);
    return 0;
}

static void append(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "a");
    assert_non_null(file);
    fwrite(data, 1, size, file);
    fclose(file);
}

static void append_to_map(const char *text)
{
    append(map_path, text, strlen(text));
}

static const char *name_then(uint64_t address, uint64_t time_ns)
{
    const char *name = jit_names_find(names, address, time_ns);
    return name ? name : "none";
}

static const char *name_now(uint64_t address)
{
    return name_then(address, monotonic_ns());
}

static void a_map_is_read_however_it_is_spelled(void **state)
{
    (void)state;
    append_to_map("\xef\xbb\xbf"
                  "1000 10 a name; with spaces\r\n\n0x00002A00\t0X10  second \nnonsense\n"
                  "3000 10\nfffffffffffffff0 100 wraps\n10000000000004000 10 too long\n");
    assert_string_equal(name_now(0x100f), "a name; with spaces");
    assert_string_equal(name_now(0x2a00), "second");
    assert_string_equal(name_now(0x1010), "none");
    assert_string_equal(name_now(0x3000), "none");
    assert_string_equal(name_now(0x4000), "none");
    assert_string_equal(name_now(UINT64_MAX - 1), "none");
}

static void half_a_line_waits_for_the_rest(void **state)
{
    (void)state;
    append_to_map("1000 10 fir");
    assert_string_equal(name_now(0x1000), "none");
    append_to_map("st\n");
    assert_string_equal(name_now(0x1000), "first");
}

static void new_code_ends_all_that_it_overlaps(void **state)
{
    (void)state;
    append_to_map("1000 100 old\n1100 100 older\n1200 100 kept\n");
    assert_string_equal(name_now(0x1000), "old");
    append_to_map("1080 100 new\n");
    assert_string_equal(name_now(0x1000), "none");
    assert_string_equal(name_now(0x1100), "new");
    assert_string_equal(name_now(0x11ff), "none");
    assert_string_equal(name_now(0x1200), "kept");
}

static void a_rewritten_map_is_read_again(void **state)
{
    (void)state;
    append_to_map("1000 10 before\n");
    assert_string_equal(name_now(0x1000), "before");
    assert_int_equal(truncate(map_path, 0), 0);
    append_to_map("1000 10 after, and longer\n");
    assert_string_equal(name_now(0x1000), "after, and longer");
}

static void the_map_of_an_earlier_process_is_ignored(void **state)
{
    (void)state;
    append_to_map("1000 10 stale\n");
    assert_int_equal(utimes(map_path, (struct timeval[]){{1000, 0}, {1000, 0}}), 0);
    assert_string_equal(name_now(0x1000), "none");
}

static void the_map_of_another_user_is_ignored(void **state)
{
    (void)state;
    append_to_map("1000 10 planted\n");
    if (chown(map_path, 12345, 12345) != 0) {
        print_message("only root can give a file away\n");
        skip();
    }
    assert_string_equal(name_now(0x1000), "none");
}

static void append_record(uint32_t type, uint64_t time_ns, const uint64_t *words, size_t size)
{
    const uint64_t header[] = {type | (uint64_t)(16 + size) << 32, time_ns};
    append(dump_path, header, sizeof header);
    append(dump_path, words, size);
}

static void a_jitdump_gives_the_name_of_each_moment(void **state)
{
    (void)state;
    const uint32_t header[10] = {0x4a695444, 1, sizeof header};
    append(dump_path, header, sizeof header);
    assert_true(jit_is_dump(dump_path));
    jit_names_add_dump(names, dump_path);
    /* The ids, the address twice, the size, an index, and a name of one letter. */
    append_record(0, 100, (uint64_t[]){0, 0x1000, 0x1000, 8, 1, 'a', 0}, 56);
    append_record(2, 150, (uint64_t[]){0x1000, 0}, 16);
    append_record(1, 200, (uint64_t[]){0, 0x2000, 0x1000, 0x2000, 8, 1}, 48);
    append_record(0, 300, (uint64_t[]){0, 0x1000, 0x1000, 8, 2, 'b', 0}, 56);
    assert_string_equal(name_then(0x1000, 50), "none");
    assert_string_equal(name_then(0x1000, 199), "a");
    assert_string_equal(name_then(0x1000, 250), "none");
    assert_string_equal(name_then(0x2007, 250), "a");
    assert_string_equal(name_then(0x1000, 300), "b");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_map_is_read_however_it_is_spelled),      TEST(half_a_line_waits_for_the_rest),
        TEST(new_code_ends_all_that_it_overlaps),       TEST(a_rewritten_map_is_read_again),
        TEST(the_map_of_an_earlier_process_is_ignored), TEST(the_map_of_another_user_is_ignored),
        TEST(a_jitdump_gives_the_name_of_each_moment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
