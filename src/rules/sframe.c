/* Reads .sframe: a header, functions sorted by address, and each function's rows. */
#include "rules/sframe.h"

enum {
    SEGMENT_TYPE = 0x6474e554, /* PT_GNU_SFRAME */
    MAGIC = 0xdee2,
    FLAG_SORTED = 1,
    FLAG_START_FROM_FIELD = 4, /* a function's address counts from its field, not the section */
    ABI_AARCH64 = 2,
    ABI_X86_64 = 3,
    PLT_ENTRY_SIZE = 16, /* version 1 implies it */
};

struct function {
    uint64_t start, size;
    struct reader rows;
    uint64_t row_count;
    size_t row_start_size;
    uint64_t period; /* the rows repeat every so many bytes, as in a PLT; 0 if they don't */
    bool is_signal_frame, is_flexible;
};

static size_t function_entry_size(const struct sframe *sframe)
{
    static const uint8_t by_version[] = {17, 20, 16};
    return by_version[sframe->version - 1];
}

static struct bytes find_section(const struct elf *elf, uint64_t *address)
{
    Elf64_Phdr segment;
    if (usp_elf_find_segment(elf, SEGMENT_TYPE, &segment)) {
        *address = segment.p_vaddr;
        return usp_elf_segment_bytes(elf, &segment);
    }
    Elf64_Shdr section;
    if (!usp_elf_find_section(elf, ".sframe", &section))
        return (struct bytes){0};
    *address = section.sh_addr;
    return usp_elf_section_bytes(elf, &section);
}

bool usp_sframe_open(struct sframe *sframe, const struct arch *arch, const struct elf *elf)
{
    *sframe = (struct sframe){.arch = arch};
    struct bytes section = find_section(elf, &sframe->address);
    struct reader header = reader_over(section);
    if (read_unsigned(&header, 2) != MAGIC)
        return false;
    sframe->version = read_u8(&header);
    sframe->flags = read_u8(&header);
    uint8_t abi = read_u8(&header);
    sframe->fixed_fp_offset = (int8_t)read_u8(&header);
    sframe->fixed_ra_offset = (int8_t)read_u8(&header);
    uint8_t auxiliary_size = read_u8(&header);
    uint64_t function_count = read_unsigned(&header, 4);
    read_unsigned(&header, 4); /* the count of rows */
    uint64_t rows_size = read_unsigned(&header, 4);
    uint64_t functions_offset = read_unsigned(&header, 4);
    uint64_t rows_offset = read_unsigned(&header, 4);
    read_bytes(&header, auxiliary_size);
    if (header.failed || sframe->version < 1 || sframe->version > 3 ||
        !(sframe->flags & FLAG_SORTED) ||
        arch != (abi == ABI_X86_64    ? &usp_x86_64
                 : abi == ABI_AARCH64 ? &usp_aarch64
                                      : NULL))
        return false;

    size_t header_size = section.size - header.left;
    sframe->functions_offset = header_size + functions_offset;
    sframe->functions = bytes_slice(section, sframe->functions_offset,
                                    function_count * function_entry_size(sframe));
    sframe->rows = bytes_slice(section, header_size + rows_offset, rows_size);
    sframe->function_count = sframe->functions.data ? function_count : 0;
    return sframe->function_count != 0;
}

static bool read_function(const struct sframe *sframe, size_t index, struct function *function)
{
    size_t at = index * function_entry_size(sframe);
    struct reader entry = reader_over(bytes_from(sframe->functions, at));
    function->start = sframe->address + read_signed(&entry, sframe->version == 3 ? 8 : 4);
    if (sframe->flags & FLAG_START_FROM_FIELD)
        function->start += sframe->functions_offset + at;
    function->size = read_unsigned(&entry, 4);
    function->rows = reader_over(bytes_from(sframe->rows, read_unsigned(&entry, 4)));

    /* Version 3 keeps the remaining fields just before the rows. */
    struct reader *rest = sframe->version == 3 ? &function->rows : &entry;
    function->row_count = read_unsigned(rest, sframe->version == 3 ? 2 : 4);
    uint8_t info = read_u8(rest);
    uint8_t type = sframe->version == 3 ? read_u8(rest) & 0x1f : 0;
    uint8_t period = sframe->version == 1 ? PLT_ENTRY_SIZE : read_u8(rest);

    bool repeats = info & 0x10;
    function->row_start_size = 1 << (info & 3);
    function->period = repeats ? period : 0;
    function->is_signal_frame = sframe->version == 3 && (info & 0x80);
    function->is_flexible = type == 1;
    return !rest->failed && (info & 0xf) <= 2 && type <= 1 && (!repeats || period) &&
           function->start + function->size >= function->start;
}

bool usp_sframe_function(const struct sframe *sframe, uint32_t index, uint64_t *start,
                         uint64_t *end)
{
    struct function function;
    bool sound = read_function(sframe, index, &function);
    *start = function.start;
    *end = function.start + function.size;
    return sound;
}

/* The words of one row, which have a size of their own. */
struct words {
    struct reader reader;
    size_t size;
    uint8_t info;
};

static int32_t next_word(struct words *words)
{
    return (int32_t)read_signed(&words->reader, words->size);
}

static struct location saved_at(int32_t offset)
{
    if (offset <= -(1 << 28) || offset >= 1 << 28)
        return (struct location){LOCATION_UNDEFINED, 0};
    return (struct location){offset ? LOCATION_OFFSET : LOCATION_SAME, offset};
}

/* A flexible row gives each of the CFA, the return address and fp as a control word and an offset.
 * The control word holds a register number above these bits, and is 0 for the default. */
enum { CONTROL_REGISTER = 1, CONTROL_DEREFERENCE = 2, CONTROL_NUMBER_SHIFT = 3 };

static uint64_t next_control(struct words *words)
{
    return words->reader.left ? read_unsigned(&words->reader, words->size) : 0;
}

static bool read_flexible_location(struct words *words, struct location *location)
{
    uint64_t control = next_control(words);
    if (!control)
        return true;
    int32_t offset = next_word(words);
    if (control == CONTROL_DEREFERENCE) {
        *location = saved_at(offset);
        return true;
    }
    uint64_t number = control >> CONTROL_NUMBER_SHIFT;
    *location = (struct location){LOCATION_REGISTER, (int)(number % REGISTER_COUNT)};
    return control % 8 == CONTROL_REGISTER && offset == 0 && number < REGISTER_COUNT;
}

static bool read_flexible_row(const struct arch *arch, struct words *words, struct row *row)
{
    uint64_t control = next_control(words);
    row->cfa_register = (uint8_t)(control >> CONTROL_NUMBER_SHIFT);
    row->cfa_offset = next_word(words);
    return control % 8 == CONTROL_REGISTER && control >> CONTROL_NUMBER_SHIFT < REGISTER_COUNT &&
           read_flexible_location(words, &row->columns[arch->ra]) &&
           read_flexible_location(words, &row->columns[arch->fp]);
}

/* SFrame says nothing of other registers, so they are lost. */
static struct row bare_row(const struct sframe *sframe, unsigned cfa_register)
{
    const struct arch *arch = sframe->arch;
    struct row row = row_with_cfa(arch, cfa_register, 0);
    for (unsigned column = 0; column < ROW_COLUMNS; column++)
        if (column != arch->sp)
            row.columns[column].kind = LOCATION_UNDEFINED;
    return row;
}

/* Takes what follows a row's start address. */
static struct words take_words(struct function *function)
{
    uint8_t info = read_u8(&function->rows);
    struct words words = {.info = info, .size = 1 << (info >> 5 & 3)};
    words.reader = reader_over(read_bytes(&function->rows, (info >> 1 & 0xf) * words.size));
    return words;
}

/* A row that can't be expressed gets no CFA. */
static void read_row(const struct sframe *sframe, const struct function *function,
                     struct words words, struct row *row)
{
    const struct arch *arch = sframe->arch;
    *row = bare_row(sframe, words.info & 1 ? arch->sp : arch->fp);
    if (!words.reader.left) /* the outermost frame */
        return;
    row->columns[arch->ra] = saved_at(sframe->fixed_ra_offset);
    row->columns[arch->fp] = saved_at(sframe->fixed_fp_offset);

    bool expressed = true;
    if (function->is_flexible) {
        expressed = read_flexible_row(arch, &words, row);
    } else {
        row->cfa_offset = next_word(&words);
        if (!sframe->fixed_ra_offset && words.reader.left)
            row->columns[arch->ra] = saved_at(next_word(&words));
        if (!sframe->fixed_fp_offset && words.reader.left)
            row->columns[arch->fp] = saved_at(next_word(&words));
    }
    if (!expressed || words.reader.failed || words.size > 4 || function->is_signal_frame ||
        row->columns[arch->ra].kind == LOCATION_UNDEFINED)
        *row = (struct row){.cfa_kind = CFA_UNDEFINED};
}

/* Visits the function's rows as they hold from `base`, for `size` bytes, but none that ends by
 * `from`. */
static bool visit_block(const struct sframe *sframe, struct function function, uint64_t base,
                        uint64_t size, uint64_t from, visit_row_fn *visit, void *context)
{
    struct row row;
    if (function.row_count == 0 && sframe->version == 3 && !function.is_signal_frame) {
        row = bare_row(sframe, sframe->arch->sp); /* another way to say "outermost" */
        return visit(context, base, base + size, &row);
    }
    uint64_t start = read_unsigned(&function.rows, function.row_start_size);
    for (uint64_t left = function.row_count; left && start < size; left--) {
        struct words words = take_words(&function);
        uint64_t end = left > 1 ? read_unsigned(&function.rows, function.row_start_size) : size;
        if (function.rows.failed || end < start)
            break;
        if (end > start && base + end > from) {
            read_row(sframe, &function, words, &row);
            /* Only PLTs repeat, and an entry starts as any function does. ld 2.45 and 2.46 say
             * otherwise of .plt.got. */
            if (function.period && start == 0 && row.cfa_register == sframe->arch->sp)
                row.cfa_offset = -sframe->fixed_ra_offset;
            if (!visit(context, base + start, base + (end < size ? end : size), &row))
                return false;
        }
        start = end;
    }
    return true;
}

struct search {
    uint64_t address;
    struct row *row;
};

static bool keep_looking(void *context, uint64_t start, uint64_t end, const struct row *row)
{
    struct search *search = context;
    if (search->address < start || search->address >= end)
        return true;
    *search->row = *row;
    return false;
}

bool usp_sframe_row_at(const struct sframe *sframe, uint64_t address, struct row *row)
{
    if (!sframe->function_count)
        return false;
    struct function function;
    size_t found = 0;
    for (size_t count = sframe->function_count; count > 1; count -= count / 2) {
        read_function(sframe, found + count / 2, &function);
        if (function.start <= address)
            found += count / 2;
    }
    if (!read_function(sframe, found, &function) || address - function.start >= function.size)
        return false;
    uint64_t block = function.period ? function.period : function.size;
    uint64_t base = address - (address - function.start) % block;
    return !visit_block(sframe, function, base, block, address, keep_looking,
                        &(struct search){address, row});
}

bool usp_sframe_visit_rows(const struct sframe *sframe, visit_row_fn *visit, void *context)
{
    /* Repeats cost no input, so corrupt data could otherwise ask for billions of them. */
    uint64_t repeats_left = 1 << 20;
    for (size_t i = 0; i < sframe->function_count; i++) {
        struct function function;
        if (!read_function(sframe, i, &function))
            continue;
        uint64_t block = function.period ? function.period : function.size;
        for (uint64_t at = 0; block && at + block <= function.size; at += block) {
            if (!visit_block(sframe, function, function.start + at, block, 0, visit, context))
                return false;
            if (!repeats_left)
                break;
            repeats_left -= at != 0;
        }
    }
    return true;
}
