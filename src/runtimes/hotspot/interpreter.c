/* Finds where HotSpot's interpreter has no frame of its own: on the way into a method, and out.
 *
 * The interpreter is generated at start-up, as a queue of codelets, so the places are found by
 * their instructions. On the way in, r13 has the caller's sp.
 */
#include "runtimes/hotspot/jvm.h"

#define CODE(text) ((struct bytes){(const uint8_t *)(text), sizeof(text) - 1})

/* pop rax; lea r14, [rsp + rcx * 8 - 8]: the locals go where the return address was. */
#define POPS_RETURN_ADDRESS CODE("\x58\x4c\x8d\x74\xcc\xf8")
/* push rax; push rbp; mov rbp, rsp; push r13 */
#define MAKES_FRAME CODE("\x50\x55\x48\x8b\xec\x41\x55")
/* cmp rsp, [r15 + OFFSET]; jb over one store: from 21 on, this precedes the jump back. */
#define TRACKS_VIRTUAL_THREAD CODE("\x49\x3b\xa7")
/* mov byte [r15 + OFFSET], 0: from 25 on, this follows the leave. */
#define ENDS_JFR_SECTION CODE("\x41\xc6\x87")

enum { LEAVE = 0xc9, ENDS_JFR_SECTION_SIZE = 8, MAX_EXIT_BYTES = 256 };

struct span_list {
    struct bytes code; /* the whole interpreter */
    struct hotspot_span *spans;
    size_t count; /* may pass HOTSPOT_MAX_SPANS */
    size_t entries, exits;
};

static void add_span(struct span_list *list, const uint8_t *start, const uint8_t *end,
                     enum hotspot_place return_address, enum hotspot_place callers_sp)
{
    if (list->count < HOTSPOT_MAX_SPANS)
        list->spans[list->count] =
            (struct hotspot_span){start - list->code.data, end - start, return_address, callers_sp};
    list->count++;
}

static const uint8_t *find(struct bytes code, struct bytes wanted)
{
    return code.size ? memmem(code.data, code.size, wanted.data, wanted.size) : NULL;
}

/* Returns what is left of the codelet. */
static struct bytes add_entry(struct span_list *list, struct bytes codelet)
{
    const uint8_t *pop = find(codelet, POPS_RETURN_ADDRESS), *push = find(codelet, MAKES_FRAME);
    if (!pop || push < pop) { /* an intrinsic, such as Math.sin */
        add_span(list, codelet.data, codelet.data + codelet.size, HOTSPOT_AT_SP, HOTSPOT_R13);
        return (struct bytes){0};
    }
    add_span(list, codelet.data, pop + 1, HOTSPOT_AT_SP, HOTSPOT_R13);
    add_span(list, pop + 1, push + 1, HOTSPOT_RAX, HOTSPOT_R13);
    add_span(list, push + 1, push + 2, HOTSPOT_AT_SP, HOTSPOT_R13);
    add_span(list, push + 2, push + MAKES_FRAME.size, HOTSPOT_ABOVE_SAVED_FP, HOTSPOT_R13);
    list->entries++;
    return bytes_from(codelet, push - codelet.data);
}

static enum hotspot_place register_of(uint8_t rex, uint8_t low_bits)
{
    static const uint8_t numbers[] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    return numbers[(rex & 1) << 3 | (low_bits & 7)];
}

/* `code` follows a byte that may be a `leave`. An exit goes on with pop RETURN_ADDRESS and
 * mov rsp, CALLERS_SP, and ends in an indirect jump. Returns how many bytes it has, or 0. */
static size_t add_exit(struct span_list *list, struct bytes code)
{
    struct reader reader = reader_over(bytes_slice(code, 0, MIN(code.size, MAX_EXIT_BYTES)));
    if (find(bytes_slice(code, 0, ENDS_JFR_SECTION.size), ENDS_JFR_SECTION))
        read_bytes(&reader, ENDS_JFR_SECTION_SIZE);
    uint8_t first = read_u8(&reader), rex = first == 0x41 ? first : 0;
    uint8_t pop = rex ? read_u8(&reader) : first;
    const uint8_t *move = read_bytes(&reader, 3).data;
    if ((pop & ~7) != 0x58 || !move || (move[0] & ~1) != 0x48 || move[1] != 0x8b ||
        (move[2] & ~7) != 0xe0)
        return 0;
    const uint8_t *rest = move + 3, *jump = rest;
    enum hotspot_place return_address = register_of(rex, pop), sp = register_of(move[0], move[2]);
    const uint8_t *end = code.data + MIN(code.size, MAX_EXIT_BYTES);
    while (jump + 2 <= end && !(jump[0] == 0xff && (jump[1] >> 3 & 7) == 4))
        jump++;
    if (jump + 2 > end)
        return 0;
    /* A return leaves both alone. An exception calls the runtime, and a loop that has been compiled
     * realigns the stack. */
    struct bytes between = {rest, jump - rest};
    bool is_return =
        jump[1] == (0xe0 | (pop & 7)) &&
        (between.size <= 1 || (between.size < 32 && find(between, TRACKS_VIRTUAL_THREAD) == rest));
    if (is_return)
        add_span(list, code.data, move, HOTSPOT_AT_SP, sp);
    add_span(list, is_return ? move : code.data, jump + 1,
             is_return ? return_address : HOTSPOT_NOWHERE, sp);
    list->exits++;
    return jump - code.data;
}

static bool is_method_entry(const struct memory *memory, uint64_t description)
{
    char found[sizeof "native method entry point"] = "";
    return memory->read(memory->context, description, found, sizeof found - 1) &&
           strstr(found, "method entry point");
}

bool hotspot_find_spans(struct hotspot_jvm *jvm)
{
    struct hotspot_reader *reader = &jvm->reader;
    struct hotspot_process *walk = &jvm->walk;
    uint64_t size_field = hotspot_look_up(reader, "InterpreterCodelet::_size");
    uint64_t description_field = hotspot_look_up(reader, "InterpreterCodelet::_description");
    g_autofree uint8_t *code =
        hotspot_read_array(reader->memory, walk->interpreter, walk->interpreter_size);
    struct span_list list = {{code, code ? walk->interpreter_size : 0}, .spans = walk->spans};
    uint32_t size = 0;
    uint64_t description;
    for (struct bytes rest = list.code;
         bytes_copy(rest, size_field, &size, sizeof size) && size && size <= UINT16_MAX &&
         bytes_copy(rest, description_field, &description, sizeof description);
         rest = bytes_from(rest, size)) {
        struct bytes codelet = bytes_slice(rest, 0, size);
        if (codelet.size && is_method_entry(reader->memory, description))
            codelet = add_entry(&list, codelet);
        for (size_t i = 0; i < codelet.size; i++)
            if (codelet.data[i] == LEAVE)
                i += add_exit(&list, bytes_from(codelet, i + 1));
    }
    for (size_t i = list.count; i < HOTSPOT_MAX_SPANS; i++)
        walk->spans[i] = (struct hotspot_span){.start = UINT32_MAX};
    return list.entries && list.exits && list.count <= HOTSPOT_MAX_SPANS;
}
