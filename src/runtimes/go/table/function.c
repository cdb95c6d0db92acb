/* Decodes the records of a Go program's table, and names addresses from them. */
#include "runtimes/go/table/function.h"

/* Which of a function's further tables, and which of its data, describe inlined calls. */
enum { INLINE_INDEX_TABLE = 2, INLINE_TREE_DATA = 3 };

#define ABSENT UINT32_MAX

static uint32_t word_at(struct bytes words, uint64_t index)
{
    uint32_t word;
    return bytes_copy(words, index * sizeof word, &word, sizeof word) ? word : ABSENT;
}

static uint32_t function_offset(const struct go_program *go, uint64_t index)
{
    return word_at(go->functions, 2 * index);
}

static uint32_t read_u32(struct reader *reader)
{
    return read_unsigned(reader, sizeof(uint32_t));
}

bool usp_go_function(const struct go_program *go, uint32_t index, struct go_function *function)
{
    uint32_t record_offset = word_at(go->functions, 2 * (uint64_t)index + 1);
    struct reader record = reader_over(bytes_from(go->functions, record_offset));
    function->start = go->text_start + read_u32(&record);
    function->end = go->text_start + function_offset(go, (uint64_t)index + 1);
    function->name = bytes_string(go->names, read_u32(&record));
    read_bytes(&record, 8); /* the size of its arguments, and its call to deferreturn */
    function->frame_sizes = read_u32(&record);
    function->files = read_u32(&record);
    function->lines = read_u32(&record);
    uint64_t table_count = read_u32(&record);
    function->unit = read_u32(&record);
    function->start_line = go->has_start_lines ? read_u32(&record) : 0;
    read_u8(&record); /* its id */
    function->flags = read_u8(&record);
    read_u8(&record);
    uint64_t data_count = read_u8(&record);
    function->more_tables = read_bytes(&record, table_count * sizeof(uint32_t));
    function->data_offsets = read_bytes(&record, data_count * sizeof(uint32_t));
    return !record.failed && function->name &&
           function->start == go->text_start + function_offset(go, index) &&
           function->start <= function->end && function->end <= go->text_end;
}

bool usp_go_function_at(const struct go_program *go, uint64_t address, struct go_function *function)
{
    if (address < go->text_start || address >= go->text_end)
        return false;
    uint32_t low = 0, high = go->function_count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (function_offset(go, middle) <= address - go->text_start)
            low = middle + 1;
        else
            high = middle;
    }
    return low && usp_go_function(go, low - 1, function);
}

struct go_values usp_go_values(const struct go_program *go, const struct go_function *function,
                               uint32_t table)
{
    return (struct go_values){
        .end = function->start,
        .value = -1,
        .reader = reader_over(table ? bytes_from(go->pc_values, table) : (struct bytes){0}),
        .function_start = function->start,
        .function_end = function->end,
        .pc_quantum = go->pc_quantum,
    };
}

/* A run is a zigzag change of value and a length. Past the first, a change of zero is the end. */
bool usp_go_next_value(struct go_values *values)
{
    uint32_t change = read_uleb128(&values->reader);
    if (!change && values->end != values->function_start)
        return false;
    uint64_t length = (uint64_t)(uint32_t)read_uleb128(&values->reader) * values->pc_quantum;
    if (!length || length > values->function_end - values->end)
        return false;
    values->value = (int32_t)((uint32_t)values->value + (-(change & 1) ^ (change >> 1)));
    values->start = values->end;
    values->end += length;
    return true;
}

/* Negative if there is none. */
static int32_t value_at(const struct go_program *go, const struct go_function *function,
                        uint32_t table, uint64_t address)
{
    for (struct go_values values = usp_go_values(go, function, table); usp_go_next_value(&values);)
        if (address < values.end)
            return values.value;
    return -1;
}

static struct go_frame frame_at(const struct go_program *go, const struct go_function *function,
                                uint64_t address)
{
    int32_t file = value_at(go, function, function->files, address);
    int32_t line = value_at(go, function, function->lines, address);
    const char *path =
        file < 0
            ? NULL
            : bytes_string(go->files, word_at(go->unit_files, (uint64_t)function->unit + file));
    return (struct go_frame){function->name, path ? path : "", line < 0 ? 0 : line,
                             function->start_line};
}

/* If `address` is in an inlined call, gives `frame` to the callee and moves to the call site. */
static bool leave_inlined_call(const struct go_program *go, const struct go_function *function,
                               uint64_t *address, struct go_frame *frame)
{
    uint32_t tree = word_at(function->data_offsets, INLINE_TREE_DATA);
    uint32_t table = word_at(function->more_tables, INLINE_INDEX_TABLE);
    int32_t index = tree == ABSENT ? -1 : value_at(go, function, table, *address);
    if (index < 0)
        return false;
    /* A node has the name, the call site and any start line, at a place that varies by version. */
    uint64_t name_word = go->has_start_lines ? 4 * (uint64_t)index + 1 : 5 * (uint64_t)index + 3;
    struct bytes nodes = bytes_from(go->function_data, tree);
    *address = function->start + word_at(nodes, name_word + 1);
    const char *callee = bytes_string(go->names, word_at(nodes, name_word));
    if (!callee)
        return false;
    frame->function = callee;
    frame->start_line = go->has_start_lines ? word_at(nodes, name_word + 2) : 0;
    return true;
}

size_t usp_go_frames(const struct go_program *go, uint64_t address, struct go_frame *frames,
                     size_t capacity, uint64_t *start)
{
    struct go_function function;
    if (!capacity || !usp_go_function_at(go, address, &function))
        return 0;
    /* A signal handler returns to a function's first byte, so padding is what gets looked up. */
    if (address + 1 == function.end && function.lines &&
        value_at(go, &function, function.lines, address) < 0 &&
        !usp_go_function_at(go, ++address, &function))
        return 0;

    *start = function.start;
    for (size_t count = 1;; count++) {
        frames[count - 1] = frame_at(go, &function, address);
        if (count == capacity || !leave_inlined_call(go, &function, &address, &frames[count - 1]))
            return count;
    }
}
