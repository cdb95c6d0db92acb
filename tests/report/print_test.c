/* The printing functions' contracts, and the writer under them. */
#include "support/test.h"

#include <errno.h>
#include <glib.h>
#include <stdio.h>

#include <unspool.h>

#include "report/stack_text.h"

static void a_short_buffer_gets_the_start_of_the_text(G_GNUC_UNUSED void **state)
{
    static char texts[4][16384];
    const size_t sizes[] = {sizeof texts[0], 0, 1, 50};
    int lengths[4];
    for (volatile int i = 0; i < 4; i++) {
        texts[i][0] = '?';
        errno = EDOM;
        lengths[i] = unspool_snprint(texts[i], sizes[i]);
        assert_int_equal(errno, EDOM);
        assert_int_equal(lengths[i], strlen(texts[0]));
    }
    assert_string_equal(texts[1], "?");
    assert_string_equal(texts[2], "");
    assert_int_equal(strlen(texts[3]), 49);
    assert_memory_equal(texts[3], texts[0], 49);
}

static void a_bad_descriptor_is_an_error(G_GNUC_UNUSED void **state)
{
    assert_int_equal(unspool_print(-1), -1);
    assert_int_equal(errno, EBADF);
    assert_int_equal(unspool_print(999), -1);
    assert_int_equal(errno, EBADF);
}

static void any_bytes_become_one_line_of_utf8_that_keeps_them(G_GNUC_UNUSED void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    const uint8_t alphabet[] = "a\\(\"\n\x7f\x80\x9b\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xff";
    for (int round = 0; round < 20000; round++) {
        uint8_t bytes[6];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = alphabet[g_rand_int_range(random, 0, sizeof alphabet)];
        char text[32] = "";
        struct writer out = writer_over(text, sizeof text - 1, -1);
        usp_put(&out, "%t", (struct bytes){bytes, sizeof bytes});
        assert_true(g_utf8_validate(text, out.used, NULL));
        for (const char *at = text; *at; at = g_utf8_next_char(at))
            assert_false(g_unichar_iscntrl(g_utf8_get_char(at)));
        const char *at = text;
        for (size_t i = 0; i < sizeof bytes; i++, at += *at == '\\' ? 4 : 1)
            assert_int_equal(bytes[i], *at == '\\' ? g_ascii_xdigit_value(at[2]) * 16 +
                                                         g_ascii_xdigit_value(at[3])
                                                   : (uint8_t)*at);
    }
}

static void a_recursion_is_folded_with_no_frame_lost(G_GNUC_UNUSED void **state)
{
    uint64_t frames[301];
    for (size_t i = 0; i < 301; i++)
        frames[i] = 0x10 + i % 3;
    char text[1024] = "";
    struct writer out = writer_over(text, sizeof text - 1, -1);
    usp_put_stack(&out, &(struct namer){0}, (struct stack){frames, 301, UNSPOOL_END_FULL}, 100);
    g_autofree char *expected = g_strdup_printf("  #0  0x0000000000000010 (in no module)\n"
                                                "  #1  0x0000000000000011 (in no module)\n"
                                                "  #2  0x0000000000000012 (in no module)\n"
                                                "  [the 3 frames above repeat 99 more times]\n"
                                                "  #300 0x0000000000000010 (in no module)\n"
                                                "  [truncated: %s]\n",
                                                unspool_end_name(UNSPOOL_END_FULL));
    assert_string_equal(text, expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_buffer_gets_the_start_of_the_text),
        cmocka_unit_test(a_bad_descriptor_is_an_error),
        cmocka_unit_test(any_bytes_become_one_line_of_utf8_that_keeps_them),
        cmocka_unit_test(a_recursion_is_folded_with_no_frame_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
