/* Pointer encodings and DWARF expressions, with values worked out from their specifications. */
#include "rules/cfi_entry.h"
#include "rules/expression.h"
#include "support/test.h"

#define BYTES(...) \
    ((struct bytes){(const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})})

static const uint64_t FAILED = 0xbad0bad0bad0bad0;

/* The bytes lie at 0x1004, in a file that holds the word 0x7777 at 0x9000. */
static uint64_t pointer(uint8_t encoding, struct bytes bytes)
{
    static const uint64_t stored = 0x7777;
    static const Elf64_Phdr segment = {PT_LOAD, .p_vaddr = 0x9000, .p_filesz = 8, .p_memsz = 8};
    struct elf elf = {.file = {(const uint8_t *)&stored, 8},
                      .segments = {(const uint8_t *)&segment, sizeof segment}};
    struct cfi cfi = {.arch = &usp_x86_64,
                      .section = bytes,
                      .address = 0x1004,
                      .text_base = 0x2000,
                      .data_base = 0x3000,
                      .elf = &elf};
    struct reader reader = reader_over(bytes);
    uint64_t value = usp_cfi_read_pointer(&cfi, &reader, encoding, 0x4000);
    return reader.failed || reader.left ? FAILED : value;
}

static void every_pointer_format_is_read(void **state)
{
    (void)state;
    assert_int_equal(pointer(0x00, BYTES(1, 0, 0, 0, 0, 0, 0, 0x80)), 0x8000000000000001);
    assert_int_equal(pointer(0x01, BYTES(0xb9, 0x64)), 12857);
    assert_int_equal(pointer(0x02, BYTES(0xfe, 0xff)), 0xfffe);
    assert_int_equal(pointer(0x03, BYTES(0xfe, 0xff, 0xff, 0xff)), 0xfffffffe);
    assert_int_equal(pointer(0x04, BYTES(2, 0, 0, 0, 1, 0, 0, 0)), 0x100000002);
    assert_int_equal(pointer(0x09, BYTES(0xff, 0x7e)), -129);
    assert_int_equal(pointer(0x0a, BYTES(0xfe, 0xff)), -2);
    assert_int_equal(pointer(0x0b, BYTES(0xfd, 0xff, 0xff, 0xff)), -3);
    assert_int_equal(pointer(0x0c, BYTES(0xfc, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff)), -4);
}

static void every_pointer_base_is_applied(void **state)
{
    (void)state;
    assert_int_equal(pointer(0x1a, BYTES(0xfc, 0xff)), 0x1000);
    assert_int_equal(pointer(0x22, BYTES(1, 0)), 0x2001);
    assert_int_equal(pointer(0x32, BYTES(2, 0)), 0x3002);
    assert_int_equal(pointer(0x42, BYTES(3, 0)), 0x4003);
    assert_int_equal(pointer(0x50, BYTES(9, 9, 9, 9, 5, 0, 0, 0, 0, 0, 0, 0)), 5);
    assert_int_equal(pointer(0xb2, BYTES(0, 0x60)), 0x7777);
}

static void a_bad_pointer_fails(void **state)
{
    (void)state;
    assert_int_equal(pointer(0x03, BYTES(1, 2, 3)), FAILED);
    assert_int_equal(pointer(0x05, BYTES(1)), FAILED);
    assert_int_equal(pointer(0x62, BYTES(1, 0)), FAILED);
    assert_int_equal(pointer(0x82, BYTES(1, 0)), FAILED);
    assert_int_equal(pointer(0xff, BYTES(1)), FAILED);
}

static bool read_memory(void *memory, uint64_t address, void *out, size_t size)
{
    (void)memory;
    return bytes_copy(BYTES(1, 2, 3, 4, 5, 6, 7, 8), address - 0x500, out, size);
}

/* Register 7 is 0x508, 100 is on the stack, and the bias is 0x1000. */
static enum evaluation evaluate(struct bytes expression, uint64_t *result)
{
    struct registers registers = {0};
    register_set(&registers, 7, 0x508);
    return usp_expression_evaluate(
        expression, &(struct expression_inputs){&registers, 0x1000, read_memory, NULL, false},
        &(uint64_t){100}, result);
}

static uint64_t value(struct bytes expression)
{
    uint64_t result;
    return evaluate(expression, &result) == EVALUATED ? result : FAILED;
}

static void expressions_push_constants_registers_and_memory(void **state)
{
    (void)state;
    assert_int_equal(value(BYTES(0x96)), 100);
    assert_int_equal(value(BYTES(0x4f)), 31);
    assert_int_equal(value(BYTES(0x08, 0xff)), 255);
    assert_int_equal(value(BYTES(0x09, 0xff)), -1);
    assert_int_equal(value(BYTES(0x0b, 0xfe, 0xff)), -2);
    assert_int_equal(value(BYTES(0x0c, 0, 0, 0, 0x80)), 0x80000000);
    assert_int_equal(value(BYTES(0x0e, 1, 0, 0, 0, 1, 0, 0, 0)), 0x100000001);
    assert_int_equal(value(BYTES(0x10, 0x80, 1)), 128);
    assert_int_equal(value(BYTES(0x11, 0x7e)), -2);
    assert_int_equal(value(BYTES(0x03, 4, 0, 0, 0, 0, 0, 0, 0)), 0x1004);
    assert_int_equal(value(BYTES(0x57)), 0x508);
    assert_int_equal(value(BYTES(0x92, 7, 2)), 0x50a);
    assert_int_equal(value(BYTES(0x77, 0x78, 0x06)), 0x0807060504030201);
    assert_int_equal(value(BYTES(0x77, 0x7a, 0x94, 2)), 0x0403);
}

static void expressions_do_arithmetic(void **state)
{
    (void)state;
    static const struct {
        uint8_t opcode;
        int64_t of_minus_20_and_3;
    } cases[] = {
        {0x1a, 0},   {0x1b, -6},   {0x1c, -23},
        {0x1d, 2},   {0x1e, -60},  {0x21, -17},
        {0x22, -17}, {0x24, -160}, {0x25, 0x1ffffffffffffffd},
        {0x26, -3},  {0x27, -17},  {0x29, 0},
        {0x2a, 0},   {0x2b, 0},    {0x2c, 1},
        {0x2d, 1},   {0x2e, 1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_int_equal(value(BYTES(0x09, 0xec, 0x33, cases[i].opcode)),
                         cases[i].of_minus_20_and_3);
    assert_int_equal(value(BYTES(0x1f)), -100);
    assert_int_equal(value(BYTES(0x1f, 0x19)), 100);
    assert_int_equal(value(BYTES(0x20)), -101);
    assert_int_equal(value(BYTES(0x23, 5)), 105);
}

static void expressions_shuffle_and_branch(void **state)
{
    (void)state;
    assert_int_equal(value(BYTES(0x12, 0x22)), 200);
    assert_int_equal(value(BYTES(0x31, 0x13)), 100);
    assert_int_equal(value(BYTES(0x31, 0x14)), 100);
    assert_int_equal(value(BYTES(0x31, 0x32, 0x15, 2)), 100);
    assert_int_equal(value(BYTES(0x31, 0x16, 0x1c)), -99);
    assert_int_equal(value(BYTES(0x31, 0x32, 0x17)), 1);
    assert_int_equal(value(BYTES(0x31, 0x32, 0x17, 0x13, 0x13)), 2);
    assert_int_equal(value(BYTES(0x2f, 1, 0, 0x31)), 100);
    assert_int_equal(value(BYTES(0x31, 0x1c, 0x12, 0x28, 0xfa, 0xff)), 0); /* counts down */
}

static void a_bad_expression_fails_and_ends(void **state)
{
    (void)state;
    assert_int_equal(value(BYTES(0x2f, 0xfd, 0xff)), FAILED);       /* loops */
    assert_int_equal(value(BYTES(0x12, 0x2f, 0xfc, 0xff)), FAILED); /* overflows */
    assert_int_equal(value(BYTES(0x2f, 9, 0)), FAILED);
    assert_int_equal(value(BYTES(0x22)), FAILED);
    assert_int_equal(value(BYTES(0x30, 0x1b)), FAILED);
    assert_int_equal(value(BYTES(0x73, 0)), FAILED);
    uint64_t unused;
    assert_int_equal(evaluate(BYTES(0x06), &unused), EVALUATION_UNREADABLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pointer_format_is_read),
        cmocka_unit_test(every_pointer_base_is_applied),
        cmocka_unit_test(a_bad_pointer_fails),
        cmocka_unit_test(expressions_push_constants_registers_and_memory),
        cmocka_unit_test(expressions_do_arithmetic),
        cmocka_unit_test(expressions_shuffle_and_branch),
        cmocka_unit_test(a_bad_expression_fails_and_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
