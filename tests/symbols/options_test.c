/* Every options struct, from callers with older, newer and uncleared ones. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <unspool.h>
#include <unspool/symbols.h>

#include "support/test.h"

static int capture(const void *options)
{
    void *frame;
    return unspool_capture(options, &frame, 1, NULL) == 1 ? 0 : -1;
}

static int install(const void *options)
{
    return unspool_crash_install_with(options);
}

static int trace(const void *options)
{
    return unspool_trace_start_with("/dev/null", options) == 0 ? unspool_trace_stop() : -1;
}

static int open_symbols(const void *options)
{
    struct unspool_symbols *symbols = unspool_symbols_open("/proc/self/exe", options);
    unspool_symbols_close(symbols);
    return symbols ? 0 : -1;
}

/* The sizes and the padding are those of release 0.1.0, and hold for good. */
static const struct caller {
    int (*call)(const void *options);
    size_t size, released_size, padding_at;
} callers[] = {
    {capture, sizeof(struct unspool_options), 40, 36},
    {install, sizeof(struct unspool_crash_options), 40, 36},
    {trace, sizeof(struct unspool_trace_options), 16, 12},
    {open_symbols, sizeof(struct unspool_symbols_options), 32, 12},
};

#define FOR_EACH_CALLER(each)                   \
    for (const struct caller *(each) = callers; \
         (each) < callers + sizeof callers / sizeof *callers; (each)++)

/* Zeroed but for its size, and followed by a page that can't be read. */
static char *new_options(size_t size)
{
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
    return memcpy(pages + page - size, &size, sizeof size);
}

static void an_older_struct_is_read_no_further_than_its_size(void **state)
{
    (void)state;
    FOR_EACH_CALLER(each)
    {
        for (size_t size = sizeof size; size <= each->size; size += sizeof size)
            assert_int_equal(each->call(new_options(size)), 0);
    }
}

static void a_newer_struct_is_refused_only_if_it_asks_for_something(void **state)
{
    (void)state;
    FOR_EACH_CALLER(each)
    {
        char *options = new_options(each->size + 16);
        assert_int_equal(each->call(options), 0);
        options[each->size + 15] = 1;
        assert_int_equal(each->call(options), -1);
        assert_int_equal(errno, EINVAL);
    }
}

static void padding_that_was_never_cleared_is_ignored(void **state)
{
    (void)state;
    FOR_EACH_CALLER(each)
    {
        char *options = new_options(each->released_size);
        memset(options + each->padding_at, 0xa5, 4);
        assert_int_equal(each->call(options), 0);
    }
}

static void a_size_that_no_struct_had_is_refused(void **state)
{
    (void)state;
    FOR_EACH_CALLER(each)
    {
        assert_int_equal(each->call((size_t[8]){0}), -1);
        assert_int_equal(each->call((size_t[8]){11}), -1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_older_struct_is_read_no_further_than_its_size),
        cmocka_unit_test(a_newer_struct_is_refused_only_if_it_asks_for_something),
        cmocka_unit_test(padding_that_was_never_cleared_is_ignored),
        cmocka_unit_test(a_size_that_no_struct_had_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
