/* What the CPython walk needs and what it yields: plain data, shared with the eBPF program. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Offsets and values that every supported version shares. */
enum {
    PYTHON_OBJECT_TYPE = 8,
    PYTHON_OBJECT_LENGTH = 16,
    PYTHON_BYTES_DATA = 32,
    PYTHON_TEXT_STATE = 32,
    PYTHON_TEXT_WIDTH_SHIFT = 2,
    PYTHON_TEXT_COMPACT = 1 << 5,
    PYTHON_TEXT_ASCII = 1 << 6,
    PYTHON_OWNED_BY_GENERATOR = 1,
    PYTHON_OWNED_BY_C = 3, /* this and above: a marker on the native stack, with no code */
    PYTHON_REFERENCE_TAGS = 3,
};

/* Where one version keeps the rest: offsets in bytes, by struct. */
struct python_layout {
    uint16_t interpreter_next, interpreter_threads;
    uint8_t thread_next, thread_id;
    uint8_t thread_frame; /* the current frame, or the record that holds it */
    uint8_t has_records;  /* up to 3.12, each native call of the interpreter has a _PyCFrame */
    uint8_t record_frame, record_previous;
    uint8_t frame_code, frame_previous, frame_instruction, frame_owner;
    uint8_t frame_is_entry; /* 3.11 flags each native call's first frame; later, this is 0 */
    uint8_t code_first_line, code_file, code_name, code_lines, code_first_traceable, code_bytecode;
    uint8_t ascii_data, text_data;
};

/* One process's interpreter. */
struct python_process {
    uint64_t interpreters; /* the address of the head of their list; 0 if there is no Python */
    uint64_t code_type;    /* the address of PyCode_Type */
    uint64_t hash_seed;    /* secret, so that no program can choose to share another's names */
    struct python_layout layout;
};

static inline void python_relocate(struct python_process *process, uint64_t bias)
{
    process->interpreters += bias;
    process->code_type += bias;
}

enum { PYTHON_MAX_FRAMES = 1024 };

enum python_part { PYTHON_NAME, PYTHON_FILE, PYTHON_LINES, PYTHON_PARTS };

/* What is longer is cut. */
enum {
    PYTHON_MAX_TEXT = 1024, /* bytes */
    PYTHON_MAX_UTF8 = 3 * PYTHON_MAX_TEXT + 8,
    PYTHON_MAX_LINES = 16383,
    PYTHON_TEXT_WORDS = 512,
    PYTHON_CODE_WORDS = PYTHON_TEXT_WORDS + (PYTHON_MAX_LINES + 1) / 8,
    PYTHON_HASH_BLOCK = 8, /* words */
};

/* A copy of what names a code object. Its id is a hash of the rest, and owes nothing to the
 * object's address, which another may take. */
struct python_code {
    uint64_t id;
    int32_t first_line;
    uint16_t word_count;
    struct {
        uint16_t size;  /* in bytes; each part starts at the next whole word */
        uint16_t width; /* of a character: 1, 2 or 4 */
    } parts[PYTHON_PARTS];
    uint64_t words[PYTHON_CODE_WORDS + PYTHON_HASH_BLOCK];
};
