/* Line tables that DWARF 5 allows, and that no compiler at hand writes. */
#include <dwarf.h>
#include <glib.h>

#include "support/test.h"
#include "symbols/dwarf/lines.h"

#define APPEND(array, ...) \
    g_byte_array_append(array, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

/* A table whose files are "/a/b", and whose entries start with a vendor's field. Line 7 is at 16.
 */
static GByteArray *table_with_field(uint8_t form, const char *value, size_t size)
{
    GByteArray *out = g_byte_array_new();
    APPEND(out, 0, 0, 0, 0, 5, 0, 8, 0, 0, 0, 0, 0); /* length, version, sizes, header length */
    size_t header_start = out->len;
    APPEND(out, 1, 1, 1, 0, 14, 4, 0, 1, 1); /* three standard opcodes */
    APPEND(out, 1, DW_LNCT_path, DW_FORM_string, 1, '/', 'a', 0);
    APPEND(out, 2, 0x80, 0x40 /* DW_LNCT_lo_user */, form, DW_LNCT_path, DW_FORM_string, 2);
    for (int file = 0; file < 2; file++) {
        g_byte_array_append(out, (const uint8_t *)value, size);
        APPEND(out, 'b', 0);
    }
    out->data[header_start - 4] = out->len - header_start;
    APPEND(out, DW_LNS_advance_pc, 16, DW_LNS_advance_line, 6, DW_LNS_copy);
    APPEND(out, DW_LNS_advance_pc, 1, 0, 1, DW_LNE_end_sequence);
    out->data[0] = out->len - 4;
    return out;
}

static void a_vendors_field_of_any_form_is_skipped(void **state)
{
    (void)state;
    static const struct {
        uint8_t form, size;
        const char *value;
    } fields[] = {
        {DW_FORM_flag, 1, "\1"},       {DW_FORM_sdata, 2, "\xff\x7e"},
        {DW_FORM_strx, 2, "\x80\1"},   {DW_FORM_strx3, 3, "123"},
        {DW_FORM_block1, 3, "\2xy"},   {DW_FORM_block2, 3, "\1\0x"},
        {DW_FORM_block4, 4, "\0\0\0"}, {DW_FORM_sec_offset, 4, "1234"},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        g_autoptr(GByteArray) bytes =
            table_with_field(fields[i].form, fields[i].value, fields[i].size);
        struct dwarf_sections sections = {.of[DEBUG_LINE].bytes = {bytes->data, bytes->len}};
        struct unit_builder builder = {.code = {1, 100}};
        struct line_table lines = {.builder = &builder};
        assert_true(usp_lines_open(&lines, &sections, 0) && usp_lines_run(&lines));
        usp_lines_free(&lines);

        struct unit_index *index = usp_unit_builder_finish(&builder);
        struct unspool_location place;
        assert_int_equal(usp_unit_index_lookup(index, 16, &place, 1), 1);
        assert_string_equal(place.file, "/a/b");
        assert_int_equal(place.line, 7);
        free(index);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_vendors_field_of_any_form_is_skipped)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
