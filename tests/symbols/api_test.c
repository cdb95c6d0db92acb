/* The library's interface: for a file, for this process, and from many threads. */
#include <dlfcn.h>
#include <errno.h>
#include <glib.h>
#include <glib/gstdio.h>

#include "image/names.h"
#include "support/test.h"
#include "symbols/symbols.h"

enum { THREADS = 4, ADDRESSES = 3000 };

static const char *libc_path(void)
{
    Dl_info info;
    assert_true(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &info));
    return info.dli_fname;
}

static struct unspool_symbols *open_libc(unsigned flags)
{
    struct unspool_symbols_options options = {.size = sizeof options, .flags = flags};
    struct unspool_symbols *symbols = unspool_symbols_open(libc_path(), &options);
    assert_non_null(symbols);
    return symbols;
}

static uint64_t random_code(GRand *random, const struct elf *elf)
{
    Elf64_Shdr text;
    assert_true(usp_elf_find_section(elf, ".text", &text));
    return text.sh_addr + g_rand_int(random) % text.sh_size;
}

__attribute__((noinline)) static const char *call_site(void)
{
    __asm__ volatile("");
    return (const char *)__builtin_return_address(0) - 1;
}

enum { INLINED_LINE = __LINE__ + 3 };
__attribute__((always_inline)) static inline const char *inlined(void)
{
    return call_site();
}

static void names_an_inlined_call_in_this_process(void **state)
{
    (void)state;
    struct unspool_location chain[4] = {0};
    const char *address = inlined();
    unsigned line = __LINE__ - 1;
    assert_int_equal(unspool_symbolize(address, NULL, 0), 2);
    assert_int_equal(unspool_symbolize(address, chain, 1), 2);
    assert_null(chain[1].function);
    assert_int_equal(unspool_symbolize(address, chain, 4), 2);
    assert_string_equal(chain[0].function, "inlined");
    assert_int_equal(chain[0].line, INLINED_LINE);
    assert_string_equal(chain[1].function, __func__);
    assert_string_equal(chain[1].file, __FILE__);
    assert_int_equal(chain[1].line, line);
    assert_int_equal(unspool_symbolize(chain, chain, 4), 0);
}

static void names_the_vdso(void **state)
{
    (void)state;
    void *vdso = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = vdso ? dlsym(vdso, "__vdso_clock_gettime") : NULL;
    if (!function) {
        print_message("this kernel has no __vdso_clock_gettime\n");
        skip();
    }
    struct unspool_location location;
    assert_true(unspool_symbolize(function, &location, 1) > 0);
    assert_string_equal(location.function, "clock_gettime");
}

static void *load_new_library(const char *path, const char *function, const char *build_id)
{
    g_autofree char *command =
        g_strdup_printf("sh -c \"echo 'int %s(void) { return %d; }' | cc -g -shared "
                        "-Wl,--build-id=%s -xc -o '%s' -\"",
                        function, function[0], build_id, path);
    int status;
    assert_true(g_spawn_command_line_sync(command, NULL, NULL, &status, NULL));
    assert_int_equal(status, 0);
    return dlopen(path, RTLD_NOW);
}

static void follows_libraries_that_come_and_go(void **state)
{
    (void)state;
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(folder, "plugin.so", NULL);
    const char *functions[] = {"aaa", "bbb", "ccc", "ddd"};
    struct unspool_location locations[4];
    for (size_t i = 0; i < 4; i++) {
        void *library = load_new_library(path, functions[i], i < 2 ? "sha1" : "none");
        assert_int_equal(unspool_symbolize(dlsym(library, functions[i]), &locations[i], 1), 1);
        dlclose(library);
        g_unlink(path);
    }
    for (size_t i = 0; i < 4; i++)
        assert_string_equal(locations[i].function, functions[i]);

    /* A file that has been replaced must not name the code that is still loaded. */
    void *library = load_new_library(path, "old", "sha1");
    g_unlink(path);
    load_new_library(path, "new", "sha1");
    /* A privileged process can still open the old one, through its mapping. */
    if (unspool_symbolize(dlsym(library, "old"), locations, 1) > 0)
        assert_string_equal(locations[0].function, "old");
    else
        assert_int_equal(errno, ENOENT);
    g_unlink(path);
    g_rmdir(folder);
}

static void *describe_random_code(void *symbols)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    GString *text = g_string_new(NULL);
    for (int i = 0; i < ADDRESSES; i++) {
        struct unspool_location chain[SYMBOLS_MAX_CHAIN];
        uint64_t address = random_code(random, usp_symbols_elf(symbols));
        int length = unspool_symbols_lookup(symbols, address, chain, SYMBOLS_MAX_CHAIN);
        for (int depth = 0; depth < length; depth++)
            g_string_append_printf(text, "%s %s:%u\n", chain[depth].function, chain[depth].file,
                                   chain[depth].line);
    }
    return g_string_free(text, false);
}

static void threads_that_share_a_handle_get_one_threads_answers(void **state)
{
    (void)state;
    struct unspool_symbols *symbols =
        open_libc(UNSPOOL_SYMBOLS_NO_CACHE | UNSPOOL_SYMBOLS_NO_THREADS);
    g_autofree char *expected = describe_random_code(symbols);
    unspool_symbols_close(symbols);
    assert_non_null(strstr(expected, "printf"));

    symbols = open_libc(0);
    GThread *threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        threads[i] = g_thread_new(NULL, describe_random_code, symbols);
    for (int i = 0; i < THREADS; i++) {
        g_autofree char *actual = g_thread_join(threads[i]);
        assert_true(strcmp(actual, expected) == 0);
    }
    assert_null(unspool_symbols_problem(symbols));
    unspool_symbols_close(symbols);
}

static void the_crash_handlers_look_up_agrees_with_the_sorted_one(void **state)
{
    (void)state;
    struct unspool_symbols *libc = open_libc(0);
    const char *paths[] = {libc_path(), "/proc/self/exe", usp_symbols_sources(libc).debug_file};
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    struct unspool_symbols_options options = {.size = sizeof options,
                                              .flags = UNSPOOL_SYMBOLS_TABLES_ONLY};
    for (size_t i = 0; i < 3 && paths[i]; i++) {
        struct unspool_symbols *symbols = unspool_symbols_open(paths[i], &options);
        for (int trial = 0; trial < ADDRESSES; trial++) {
            uint64_t address = random_code(random, usp_symbols_elf(symbols));
            struct unspool_location sorted;
            struct elf_name scanned;
            bool found = usp_elf_name_at(usp_symbols_elf(symbols), address, &scanned);
            assert_int_equal(unspool_symbols_lookup(symbols, address, &sorted, 1), found);
            if (found) {
                g_autofree char *name = g_strndup(scanned.text, scanned.length);
                assert_string_equal(sorted.linkage_name, name);
                assert_null(sorted.file);
            }
        }
        unspool_symbols_close(symbols);
    }
    unspool_symbols_close(libc);
}

static void first_look_ups_which_scan_agree_with_later_ones_which_search(void **state)
{
    (void)state;
    struct unspool_symbols *libc = open_libc(0);
    const char *paths[] = {libc_path(), usp_symbols_sources(libc).debug_file};
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    struct unspool_symbols_options options = {.size = sizeof options,
                                              .flags = UNSPOOL_SYMBOLS_TABLES_ONLY};
    for (size_t i = 0; i < 2 && paths[i]; i++) {
        struct unspool_symbols *sorted = unspool_symbols_open(paths[i], &options);
        usp_symbols_sources(sorted);
        for (int trial = 0; trial < ADDRESSES / 3; trial++) {
            uint64_t address = random_code(random, usp_symbols_elf(sorted));
            if (trial % 2) /* at or just before the edge of a function */
                address = usp_symbols_function_start(sorted, address) - trial / 2 % 2;
            struct unspool_symbols *fresh = unspool_symbols_open(paths[i], &options);
            struct unspool_location expected = {.function = ""}, actual = expected;
            unspool_symbols_lookup(sorted, address, &expected, 1);
            unspool_symbols_lookup(fresh, address, &actual, 1);
            assert_string_equal(actual.function, expected.function);
            unspool_symbols_close(fresh);
        }
        unspool_symbols_close(sorted);
    }
    unspool_symbols_close(libc);
}

static void finds_where_a_stripped_function_starts(void **state)
{
    (void)state;
    struct unspool_symbols *full = open_libc(0), *stripped = open_libc(UNSPOOL_SYMBOLS_TABLES_ONLY);
    uint64_t start, size;
    bool has_symbols = usp_symbols_find_function(full, "_int_malloc", &start, &size);
    if (has_symbols) {
        assert_int_equal(unspool_symbols_lookup(stripped, start + size / 2, NULL, 0), 0);
        assert_int_equal(usp_symbols_function_start(stripped, start + size / 2), start);
    }
    unspool_symbols_close(full);
    unspool_symbols_close(stripped);
    if (!has_symbols) {
        print_message("needs libc6-dbg\n");
        skip();
    }
}

static void says_why_it_cannot_open(void **state)
{
    (void)state;
    assert_null(unspool_symbols_open("/nowhere", NULL));
    assert_int_equal(errno, ENOENT);
    assert_null(unspool_symbols_open(__FILE__, NULL));
    assert_int_equal(errno, ENOEXEC);
    assert_null(unspool_symbols_open(libc_path(), &(struct unspool_symbols_options){0}));
    assert_int_equal(errno, EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_an_inlined_call_in_this_process),
        cmocka_unit_test(names_the_vdso),
        cmocka_unit_test(follows_libraries_that_come_and_go),
        cmocka_unit_test(threads_that_share_a_handle_get_one_threads_answers),
        cmocka_unit_test(the_crash_handlers_look_up_agrees_with_the_sorted_one),
        cmocka_unit_test(first_look_ups_which_scan_agree_with_later_ones_which_search),
        cmocka_unit_test(finds_where_a_stripped_function_starts),
        cmocka_unit_test(says_why_it_cannot_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
