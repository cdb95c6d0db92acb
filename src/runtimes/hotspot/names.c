/* Names frames as Java's own stack traces do, from what the walk has shared. */
#include "runtimes/hotspot/jvm.h"

struct decoded_name {
    int32_t last_bytecode; /* outer frames stay at one call for many samples */
    uint32_t last_line;
    size_t file;
    char text[]; /* the function's name, and then the file's */
};

static struct bytes part_of(struct bytes copy, enum hotspot_name_part part)
{
    uint16_t sizes[HOTSPOT_PARTS] = {0};
    size_t offset = offsetof(struct hotspot_name, parts);
    bytes_copy(copy, offsetof(struct hotspot_name, sizes), sizes, sizeof sizes);
    for (unsigned i = 0; i < part; i++)
        offset += sizes[i];
    return bytes_slice(copy, offset, sizes[part]);
}

void hotspot_append_unit(GString *text, uint16_t unit, uint16_t *high)
{
    enum { HIGH = 0xd800, LOW = 0xdc00, KIND = 0xfc00, REPLACEMENT = 0xfffd };
    gunichar character = unit;
    if ((unit & KIND) == LOW)
        character = *high ? 0x10000 + ((*high - HIGH) << 10) + (unit - LOW) : REPLACEMENT;
    *high = (unit & KIND) == HIGH ? unit : 0;
    if (!*high)
        g_string_append_unichar(text, character ? character : REPLACEMENT);
}

/* A Symbol is UTF-16, with each unit encoded as UTF-8 would a character. */
static void append_symbol(GString *text, struct bytes symbol)
{
    struct reader reader = reader_over(symbol);
    uint16_t high = 0;
    for (uint8_t first; (first = read_u8(&reader));) {
        int following = first >= 0xe0 ? 2 : first >= 0xc0;
        uint16_t unit = following ? first & 0x3f >> following : first;
        while (following--)
            unit = unit << 6 | (read_u8(&reader) & 0x3f);
        hotspot_append_unit(text, unit, &high);
    }
}

static struct decoded_name *decode(struct bytes copy)
{
    g_autoptr(GString) text = g_string_new(NULL);
    append_symbol(text, part_of(copy, HOTSPOT_CLASS));
    g_strdelimit(text->str, "/", '.');
    char *hidden = g_strrstr(text->str, "+0x");
    if (hidden)
        *hidden = '/';
    if (text->len)
        g_string_append_c(text, '.');
    append_symbol(text, part_of(copy, HOTSPOT_METHOD));
    size_t file = g_string_append_c(text, '\0')->len;
    append_symbol(text, part_of(copy, HOTSPOT_FILE));
    struct decoded_name *decoded = g_malloc(sizeof *decoded + text->len + 1);
    *decoded = (struct decoded_name){.last_bytecode = -1, .file = file};
    memcpy(decoded->text, text->str, text->len + 1);
    return decoded;
}

uint32_t hotspot_read_unsigned(const struct hotspot_jvm *jvm, struct reader *reader)
{
    enum { MAX_BYTES = 5, BITS_PER_BYTE = 6, FIRST_TO_CONTINUE = 192 };
    uint32_t sum = 0, excluded = jvm->walk.version >= 21;
    for (unsigned i = 0; i < MAX_BYTES; i++) {
        uint8_t byte = read_u8(reader);
        sum += (byte - excluded) << i * BITS_PER_BYTE;
        if (byte < FIRST_TO_CONTINUE)
            break;
    }
    return sum;
}

static uint32_t read_zigzag(const struct hotspot_jvm *jvm, struct reader *reader)
{
    uint32_t value = hotspot_read_unsigned(jvm, reader);
    return value >> 1 ^ -(value & 1);
}

/* The table need not be sorted, so one that was cut can only answer for the start of a line. */
static uint32_t find_line(const struct hotspot_jvm *jvm, struct bytes table, uint32_t wanted)
{
    enum { LONG_FORM = 0xff };
    struct reader reader = reader_over(table);
    uint32_t bytecode = 0, line = 0, best_bytecode = 0, best_line = 0;
    for (uint8_t byte; (byte = read_u8(&reader));) {
        bytecode += byte == LONG_FORM ? read_zigzag(jvm, &reader) : byte >> 3;
        line += byte == LONG_FORM ? read_zigzag(jvm, &reader) : byte & 7;
        if (bytecode == wanted && !reader.failed)
            return line;
        if (bytecode < wanted && bytecode >= best_bytecode) {
            best_bytecode = bytecode;
            best_line = line;
        }
    }
    return reader.failed ? 0 : best_line;
}

bool hotspot_name_call(const struct hotspot_jvm *jvm, uint64_t id, int32_t bytecode,
                       struct runtime_call *call)
{
    struct runtime_copy *copy = runtime_copy_find(id);
    if (!copy)
        return false;
    if (!copy->decoded)
        copy->decoded = decode(copy->bytes);
    struct decoded_name *decoded = copy->decoded;
    if (decoded->last_bytecode != bytecode) {
        decoded->last_bytecode = bytecode;
        decoded->last_line =
            bytecode < 0 ? 0 : find_line(jvm, part_of(copy->bytes, HOTSPOT_LINES), bytecode);
    }
    *call = (struct runtime_call){
        .function = decoded->text,
        .file = decoded->text[decoded->file] ? decoded->text + decoded->file : NULL,
        .line = decoded->last_line,
        .tier = TIER_COMPILED};
    return true;
}

struct stub_variable {
    uint64_t address;
    const char *name; /* interned */
};

/* Most stubs have a variable for their entry point, which only the library's symbols lead to. */
static GArray *list_stub_variables(const struct runtime_module *module)
{
    static const char prefix[] = "_ZN12StubRoutines";
    GArray *variables = g_array_new(false, false, sizeof(struct stub_variable));
    struct elf_symbols symbols = usp_elf_symbols(&module->binary->elf, SHT_SYMTAB);
    Elf64_Sym symbol;
    const char *name;
    for (size_t i = 0; (name = usp_elf_symbol(&symbols, i, &symbol)); i++) {
        if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_size != sizeof(uint64_t) ||
            !g_str_has_prefix(name, prefix))
            continue;
        char *own;
        size_t length = g_ascii_strtoull(name + sizeof prefix - 1, &own, 10);
        if (*own != '_' || length + 1 != strlen(own))
            continue;
        g_autofree char *shown = g_strdup_printf("StubRoutines::%.*s", (int)length - 1, own + 1);
        struct stub_variable variable = {module->bias + symbol.st_value, g_intern_string(shown)};
        g_array_append_val(variables, variable);
    }
    binary_release_pages(module->binary);
    return variables;
}

/* NULL if it has no name of its own. */
static const char *name_stub(struct runtime_process *process, uint64_t entry)
{
    enum { MAX_STUBS = 4096 };
    struct hotspot_jvm *jvm = process->state;
    void *key = GSIZE_TO_POINTER(entry), *known = NULL;
    if (entry == jvm->walk.call_stub_return)
        return "StubRoutines::call_stub";
    if (g_hash_table_lookup_extended(jvm->stub_names, key, NULL, &known) ||
        g_hash_table_size(jvm->stub_names) == MAX_STUBS)
        return known;
    if (!jvm->stub_variables)
        jvm->stub_variables = list_stub_variables(&process->modules[0]);
    const char *name = NULL;
    for (size_t i = 0; i < jvm->stub_variables->len; i++) {
        const struct stub_variable *variable =
            &g_array_index(jvm->stub_variables, struct stub_variable, i);
        /* Several may share their code, and the shortest name is the most general. */
        if (hotspot_read(process->memory, variable->address, sizeof entry) == entry &&
            (!name || strlen(variable->name) < strlen(name)))
            name = variable->name;
    }
    g_hash_table_insert(jvm->stub_names, key, (void *)name);
    return name;
}

size_t hotspot_describe(struct runtime_process *process, const struct runtime_frame *frame,
                        struct runtime_call *calls)
{
    static const struct runtime_call static_call = {"static call stub", .tier = TIER_COMPILED},
                                     enter_special = {"jdk.internal.vm.Continuation.enterSpecial",
                                                      "Continuation.java", .tier = TIER_COMPILED};
    struct hotspot_jvm *jvm = process->state;
    if (!process->walk_data)
        return 0;
    if (frame->kind == HOTSPOT_CALLING || frame->kind == HOTSPOT_RUNNING)
        return hotspot_describe_compiled(process, frame, calls);
    if (!frame->code) {
        calls[0] = frame->kind == HOTSPOT_ENTER_SPECIAL ? enter_special : static_call;
        return 1;
    }
    bool is_interpreted = frame->kind == HOTSPOT_INTERPRETED;
    if (!hotspot_name_call(jvm, frame->code, is_interpreted ? (int32_t)frame->position : -1, calls))
        return 0;
    calls->tier = is_interpreted ? TIER_INTERPRETED : TIER_COMPILED;
    if (frame->kind == HOTSPOT_STUB && frame->detail &&
        g_str_has_prefix(calls->function, "StubRoutines")) {
        const char *name = name_stub(process, frame->detail);
        calls->function = name ? name : calls->function;
    }
    return 1;
}
