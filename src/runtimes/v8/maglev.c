/* In V8 13.6, Maglev records no positions unless V8's own profiler runs. So this reads what
 * Error.stack does: the interpreted frames that deoptimisation would make of a frame at that call.
 */
#include "runtimes/v8/maglev.h"

enum { MAX_SAFEPOINTS = 1 << 16 };

int64_t v8_find_safepoint(struct v8_heap *heap, uint64_t safepoints, uint32_t offset)
{
    struct {
        uint32_t stack_slots, count;
        uint32_t has_entries : 1, registers_size : 3, pc_size : 3, index_size : 3;
        uint32_t tagged_slots;
    } header;
    if (!runtime_read(&heap->walker, safepoints, &header, sizeof header) || !header.has_entries ||
        !header.count || header.count > MAX_SAFEPOINTS || !header.pc_size || !header.index_size)
        return -1;
    size_t rest = 1U + header.registers_size;
    size_t size = header.count * (2UL * header.pc_size + header.index_size + rest);
    g_autofree uint8_t *table = g_malloc(size);
    if (!runtime_read(&heap->walker, safepoints + sizeof header, table, size))
        return -1;
    for (struct reader reader = reader_over((struct bytes){table, size}); reader.left;) {
        uint64_t pc = read_unsigned(&reader, header.pc_size);
        int64_t index = (int64_t)read_unsigned(&reader, header.index_size) - 1;
        uint64_t exit = read_unsigned(&reader, header.pc_size) - 1;
        if (pc == offset || exit == offset)
            return index;
        read_bytes(&reader, rest);
    }
    return -1;
}

enum {
    LAST_INTERPRETED_FRAME = 1,
    LAST_JAVASCRIPT_FRAME = 3,
    BEGIN_WITHOUT_FEEDBACK = 14,
    BEGIN_WITH_FEEDBACK = 15,
    MATCH_PREVIOUS = 44, /* a higher opcode has the count in it */
    MAX_OPERANDS = 6,
};

static const char operand_counts[] = "64332134333100331110111111111111111110111112";
_Static_assert(sizeof operand_counts - 1 == MATCH_PREVIOUS, "one digit for each opcode");

struct operation {
    uint8_t opcode;
    uint32_t operands[MAX_OPERANDS];
};

static struct operation read_operation(struct reader *reader)
{
    struct operation operation = {.opcode = read_u8(reader)};
    if (operation.opcode >= MATCH_PREVIOUS)
        operation.operands[0] = operation.opcode == MATCH_PREVIOUS
                                    ? read_uleb128(reader)
                                    : operation.opcode - MATCH_PREVIOUS - 1U;
    else
        for (int i = 0; i < operand_counts[operation.opcode] - '0'; i++)
            operation.operands[i] = read_uleb128(reader);
    return operation;
}

static int32_t with_sign(uint32_t operand)
{
    return operand & 1 ? -(int32_t)(operand >> 1) : (int32_t)(operand >> 1);
}

/* A translation may stand for runs of operations by those in the same place of an earlier one. */
size_t v8_read_translation(struct bytes translations, uint32_t start, struct v8_resumption *frames,
                           size_t capacity)
{
    struct reader reader = reader_over(bytes_from(translations, start));
    struct operation begin = read_operation(&reader);
    if (begin.opcode != BEGIN_WITHOUT_FEEDBACK && begin.opcode != BEGIN_WITH_FEEDBACK)
        return 0;
    struct reader earlier = reader_over(bytes_from(translations, start - begin.operands[0]));
    read_operation(&earlier);
    size_t count = 0;
    uint32_t matches = 0;
    for (int32_t left = with_sign(begin.operands[2]); left > 0;) {
        struct operation operation = matches ? (struct operation){0} : read_operation(&reader);
        if (operation.opcode >= MATCH_PREVIOUS)
            matches = operation.operands[0];
        struct operation match = read_operation(&earlier);
        if (reader.failed || (matches && earlier.failed) || count == capacity)
            return 0;
        if (matches) {
            operation = match;
            matches--;
        }
        left -= operation.opcode <= LAST_JAVASCRIPT_FRAME;
        if (operation.opcode <= LAST_INTERPRETED_FRAME)
            frames[count++] = (struct v8_resumption){with_sign(operation.operands[1]),
                                                     with_sign(operation.operands[0])};
    }
    return count;
}
