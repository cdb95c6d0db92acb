/* Recognises CPython by the symbols that it exports, which stripping leaves, and holds the layout
 * of each version. tests/runtimes/python.bats checks each against that version's headers.
 */
#include "runtimes/python/binary.h"

enum { OLDEST_MINOR = 11, FIRST_MINOR_WITH_OFFSETS = 13 };

#define CODE_OBJECT(first_line, first_traceable, bytecode)                                  \
    .code_first_line = (first_line), .code_file = 112, .code_name = 128, .code_lines = 136, \
    .code_first_traceable = (first_traceable), .code_bytecode = (bytecode)

#define SINCE_3_12                                                                    \
    .thread_next = 8, .frame_previous = 8, .frame_instruction = 56, .ascii_data = 40, \
    .text_data = 56

/* From OLDEST_MINOR on. */
static const struct python_layout layouts[] = {
    {.interpreter_threads = 16,
     .thread_next = 8,
     .thread_id = 152,
     .thread_frame = 56,
     .has_records = true,
     .record_frame = 8,
     .record_previous = 16,
     .frame_code = 32,
     .frame_previous = 48,
     .frame_instruction = 56,
     .frame_is_entry = 68,
     .frame_owner = 69,
     CODE_OBJECT(72, 168, 184),
     .ascii_data = 48,
     .text_data = 72},
    {SINCE_3_12, .interpreter_threads = 72, .thread_id = 136, .thread_frame = 56,
     .has_records = true, .record_previous = 8, .frame_owner = 70, CODE_OBJECT(68, 176, 192)},
    {SINCE_3_12, .thread_id = 152, .thread_frame = 72, .frame_owner = 70,
     CODE_OBJECT(68, 184, 200)},
    {SINCE_3_12, .thread_id = 152, .thread_frame = 72, .frame_owner = 74,
     CODE_OBJECT(68, 192, 208)},
    {SINCE_3_12, .thread_id = 176, .thread_frame = 72, .frame_owner = 74,
     CODE_OBJECT(68, 192, 208)},
};

/* Where _PyRuntime has its list of interpreters, before it began to say so itself. */
enum { RUNTIME_INTERPRETERS = 40 };

/* How _PyRuntime starts since then. We take the offsets that vary with the CPU and the libc. */
struct debug_offsets {
    char cookie[8];
    uint64_t version, free_threaded;
    uint64_t runtime_size, finalizing, interpreters;
    uint64_t interpreter_size, interpreter_id, interpreter_next, interpreter_threads;
};

struct exports {
    struct python_build build;
    uint64_t version, loop_start, loop_size;
    bool calls_python;
};

static struct exports find_exports(const struct elf *elf, uint32_t table)
{
    struct exports found = {0};
    struct elf_symbols symbols = usp_elf_symbols(elf, table);
    Elf64_Sym symbol;
    const char *name;
    for (size_t i = 0; (name = usp_elf_symbol(&symbols, i, &symbol)); i++) {
        if (name[name[0] == '_'] != 'P')
            continue;
        if (symbol.st_shndx == SHN_UNDEF)
            found.calls_python |=
                strcmp(name, "Py_BytesMain") == 0 || strncmp(name, "Py_Initialize", 13) == 0;
        else if (strcmp(name, "_PyRuntime") == 0)
            found.build.runtime = symbol.st_value;
        else if (strcmp(name, "Py_Version") == 0)
            found.version = symbol.st_value;
        else if (strcmp(name, "PyCode_Type") == 0)
            found.build.code_type = symbol.st_value;
        else if (strcmp(name, "_PyEval_EvalFrameDefault") == 0)
            found.loop_start = symbol.st_value, found.loop_size = symbol.st_size;
        else if (strcmp(name, "_Py_ForgetReference") == 0)
            found.build.traces_references = true;
    }
    return found;
}

static const char *read_debug_offsets(struct python_process *process,
                                      const struct python_build *build)
{
    struct debug_offsets offsets;
    if (!bytes_copy(build->runtime_bytes, 0, &offsets, sizeof offsets) ||
        memcmp(offsets.cookie, "xdebugpy", sizeof offsets.cookie) != 0 ||
        (offsets.interpreter_next | offsets.interpreter_threads) > UINT16_MAX)
        return "an unknown build";
    if (offsets.free_threaded)
        return "a free-threaded build";
    process->interpreters = build->runtime + offsets.interpreters;
    process->layout.interpreter_next = offsets.interpreter_next;
    process->layout.interpreter_threads = offsets.interpreter_threads;
    return NULL;
}

const char *usp_python_choose_layout(struct python_process *process,
                                     const struct python_build *build)
{
    enum { FINAL_RELEASE = 0xf };
    unsigned minor = build->version >> 16 & 0xff;
    if (build->version >> 24 != 3 || minor - OLDEST_MINOR >= sizeof layouts / sizeof *layouts)
        return "not one of 3.11 to 3.15";
    if ((build->version >> 4 & 0xf) != FINAL_RELEASE)
        return "a pre-release";
    *process = (struct python_process){.interpreters = build->runtime + RUNTIME_INTERPRETERS,
                                       .code_type = build->code_type,
                                       .layout = layouts[minor - OLDEST_MINOR]};
    if (minor >= FIRST_MINOR_WITH_OFFSETS)
        return read_debug_offsets(process, build);
    return build->traces_references ? "a build that traces references" : NULL;
}

static bool may_link_statically(const struct elf *elf)
{
    Elf64_Shdr section;
    return usp_elf_find_section(elf, ".PyRuntime", &section);
}

enum python_support usp_python_open(struct python_binary *python, const struct elf *elf)
{
    struct exports exports = find_exports(elf, SHT_DYNSYM);
    if (!exports.build.runtime && may_link_statically(elf))
        exports = find_exports(elf, SHT_SYMTAB);
    *python = (struct python_binary){.process.code_type = exports.build.code_type,
                                     .runtime = exports.build.runtime,
                                     .loop_start = exports.loop_start,
                                     .loop_size = exports.loop_size};
    if (!exports.build.runtime && may_link_statically(elf)) {
        python->problem = "linked in, and stripped of its symbols";
        return PYTHON_UNSUPPORTED;
    }
    /* A copy has nothing in the file. */
    if (!exports.build.runtime || !exports.build.code_type ||
        !usp_elf_bytes_at(elf, exports.build.code_type).size)
        return PYTHON_ABSENT;
    if (exports.version)
        bytes_copy(usp_elf_bytes_at(elf, exports.version), 0, &exports.build.version,
                   sizeof exports.build.version);
    python->version = exports.build.version;
    exports.build.runtime_bytes = usp_elf_bytes_at(elf, exports.build.runtime);
    python->problem = usp_python_choose_layout(&python->process, &exports.build);
    return python->problem ? PYTHON_UNSUPPORTED : PYTHON_SUPPORTED;
}

bool usp_python_is_used_by(const struct elf *elf)
{
    struct exports exports = find_exports(elf, SHT_DYNSYM);
    return exports.build.runtime || exports.calls_python || may_link_statically(elf);
}

static struct bytes part_of(struct bytes copy, enum python_part part)
{
    const struct python_code *code = (const void *)copy.data;
    uint64_t offset = offsetof(struct python_code, words);
    for (unsigned i = 0; i < part; i++)
        offset += (code->parts[i].size + 7) / 8 * 8;
    return bytes_slice(copy, offset, code->parts[part].size);
}

static size_t put_utf8(char *text, uint32_t character)
{
    /* Python holds a path's bytes that are not UTF-8 as surrogates. */
    if (!character || character > 0x10ffff || (character & ~0x7ffU) == 0xd800)
        character = 0xfffd;
    size_t size = 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    for (size_t i = size - 1; i > 0; i--, character >>= 6)
        text[i] = (char)(0x80 | (character & 0x3f));
    text[0] = (char)(size == 1 ? character : 0xff00 >> size | character);
    return size;
}

size_t usp_python_text(struct bytes copy, enum python_part part, char *text, size_t capacity)
{
    enum { WIDEST = 4 };
    unsigned width = ((const struct python_code *)copy.data)->parts[part].width;
    struct reader characters = reader_over(part_of(copy, part));
    size_t length = 0;
    while (width && width <= WIDEST && characters.left >= width && length + WIDEST < capacity)
        length += put_utf8(text + length, read_unsigned(&characters, width));
    text[length] = '\0';
    return length;
}

/* Six bits a byte, lowest first, with the sign in the lowest bit of all. */
static int32_t read_line_change(struct reader *table)
{
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 6) {
        uint8_t byte = read_u8(table);
        value |= (uint32_t)(byte & 0x3f) << shift;
        if (!(byte & 0x40))
            break;
    }
    return value & 1 ? -(int32_t)(value >> 1) : (int32_t)(value >> 1);
}

/* Only an entry's first byte has its top bit set: | 1 | form:4 | instructions - 1:3 |. */
uint32_t usp_python_line(struct bytes table, int32_t first_line, uint32_t instruction)
{
    enum { ONE_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14, NO_LOCATION = 15 };
    int64_t line = first_line;
    uint64_t end = 0;
    for (struct reader reader = reader_over(table); reader.left;) {
        uint8_t first = read_u8(&reader), form = first >> 3 & 0xf;
        if (!(first & 0x80))
            continue;
        if (form == NO_COLUMNS || form == LONG_FORM)
            line += read_line_change(&reader);
        else if (form >= ONE_LINE && form != NO_LOCATION)
            line += form - ONE_LINE;
        end += (first & 7) + 1;
        if (instruction < end)
            return form == NO_LOCATION || reader.failed || line < 0 ? 0 : line;
    }
    return 0;
}

uint32_t usp_python_code_line(struct bytes copy, uint32_t instruction)
{
    const struct python_code *code = (const void *)copy.data;
    return usp_python_line(part_of(copy, PYTHON_LINES), code->first_line, instruction);
}
