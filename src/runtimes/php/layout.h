/* Where PHP 8.2 without thread safety keeps what the walk reads. Extensions depend on all of it, so
 * it is the same in each build that has this id.
 */
#pragma once

#include <stdint.h>

#define PHP_BUILD_ID "API20220829,NTS"

/* Offsets in executor_globals. */
enum { PHP_CURRENT_FRAME = 488, PHP_OP_BEFORE_EXCEPTION = 880, PHP_EXCEPTION_OP = 888 };

/* The start of a zend_execute_data. */
struct php_frame {
    uint64_t op, call, result, function, object;
    uint32_t flags, argument_count;
    uint64_t caller;
};
enum { PHP_FRAME_IS_TOP = 1 << 17 }; /* C called it */

/* The start of a zend_function. Only one written in PHP has the fields from `op_count` on. */
struct php_function {
    uint8_t type, unused[7];
    uint64_t name, scope, common[7];
    uint32_t op_count;
    uint64_t ops, tables[7], file;
    uint32_t first_line;
};
enum { PHP_INTERNAL_FUNCTION = 1, PHP_USER_FUNCTION = 2, PHP_EVAL_CODE = 4 };

struct php_op {
    uint64_t handler;
    uint32_t operands[3], variant, line;
    uint8_t opcode;
};
enum { PHP_OP_INCLUDE = 73 };
enum {
    PHP_EVAL = 1,
    PHP_INCLUDE = 2,
    PHP_INCLUDE_ONCE = 4,
    PHP_REQUIRE = 8,
    PHP_REQUIRE_ONCE = 16
};

/* A zend_string, whose text follows. */
struct php_string {
    uint64_t header, hash, size;
};

enum { PHP_CLASS_NAME = 8 };
enum { PHP_GENERATOR_FRAME = 56, PHP_GENERATOR_DELEGATE = 152, PHP_GENERATOR_PLACEHOLDER = 184 };

/* DWARF's numbers for the registers that the interpreter reserves. */
enum { PHP_FRAME_REGISTER = 14, PHP_OP_REGISTER = 15 };

struct php_process {
    uint64_t globals;
    uint64_t hash_seed;
};
