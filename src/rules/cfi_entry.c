/* The entries of a CFI section: CIEs, FDEs and the pointers in them. */
#include "rules/cfi_entry.h"

static uint64_t read_pointer_value(const struct cfi *cfi, struct reader *reader, uint8_t format)
{
    if (__builtin_expect(format == POINTER_SDATA4, 1))
        return read_signed(reader, 4);
    switch (format) {
    case POINTER_UDATA4:
        return read_unsigned(reader, 4);
    case POINTER_SDATA2:
        return read_signed(reader, 2);
    case POINTER_UDATA2:
        return read_unsigned(reader, 2);
    case POINTER_SLEB128:
        return read_sleb128(reader);
    case POINTER_ULEB128:
        return read_uleb128(reader);
    case POINTER_ABSOLUTE:
    case POINTER_SIGNED:
        return read_unsigned(reader, cfi->arch->word_size);
    case POINTER_SDATA8:
    case POINTER_UDATA8:
        return read_unsigned(reader, 8);
    default:
        reader_fail(reader);
        return 0;
    }
}

/* In a loaded module, the loader has added the bias to every absolute address. */
static uint64_t without_bias(const struct cfi *cfi, uint64_t address)
{
    return cfi->elf ? address - cfi->elf->bias : address;
}

uint64_t usp_cfi_read_pointer(const struct cfi *cfi, struct reader *reader, uint8_t encoding,
                              uint64_t function_start)
{
    uint64_t here = cfi->address + ((uintptr_t)reader->next - (uintptr_t)cfi->section.data);
    uint8_t base = encoding & POINTER_BASE_MASK;
    if (base == POINTER_ALIGNED)
        read_bytes(reader, -here % cfi->arch->word_size);
    uint64_t pointer = read_pointer_value(cfi, reader, encoding & POINTER_FORMAT_MASK);

    if (base == POINTER_PC_RELATIVE)
        pointer += here;
    else if (base == POINTER_ABSOLUTE || base == POINTER_ALIGNED)
        pointer = without_bias(cfi, pointer);
    else if (base == POINTER_TEXT_RELATIVE && cfi->text_base)
        pointer += cfi->text_base;
    else if (base == POINTER_DATA_RELATIVE && cfi->data_base)
        pointer += cfi->data_base;
    else if (base == POINTER_FUNCTION_RELATIVE)
        pointer += function_start;
    else
        reader_fail(reader);

    if (!(encoding & POINTER_INDIRECT))
        return pointer;
    struct reader slot =
        reader_over(cfi->elf ? usp_elf_bytes_at(cfi->elf, pointer) : (struct bytes){0});
    pointer = read_unsigned(&slot, cfi->arch->word_size);
    if (slot.failed)
        reader_fail(reader);
    return without_bias(cfi, pointer);
}

struct entry {
    struct reader body; /* what follows the id */
    size_t end;
    bool is_cie;
    uint64_t cie_offset; /* of an FDE */
};

/* False at a terminator, and at the end of the section. */
static bool read_entry(const struct cfi *cfi, uint64_t offset, struct entry *entry)
{
    struct reader reader = reader_over(bytes_from(cfi->section, offset));
    uint64_t length = read_unsigned(&reader, 4);
    bool is_64_bit = length == UINT32_MAX;
    if (is_64_bit)
        length = read_unsigned(&reader, 8);
    size_t id_offset = cfi->section.size - reader.left;
    entry->body = reader_over(read_bytes(&reader, length));
    entry->end = id_offset + length;

    if (cfi->is_debug_frame) {
        entry->cie_offset = read_unsigned(&entry->body, is_64_bit ? 8 : 4);
        entry->is_cie = entry->cie_offset == (is_64_bit ? UINT64_MAX : UINT32_MAX);
    } else {
        uint64_t distance = read_unsigned(&entry->body, 4);
        entry->cie_offset = id_offset - distance;
        entry->is_cie = distance == 0;
    }
    return !entry->body.failed;
}

static bool read_augmentation(const struct cfi *cfi, const char *letters, struct reader *body,
                              struct cie *cie)
{
    if (letters[0] != 'z')
        return letters[0] == '\0';
    cie->has_augmentation_data = true;
    struct reader data = reader_over(read_bytes(body, read_uleb128(body)));
    for (letters++; *letters; letters++) {
        if (*letters == 'R') {
            cie->pointer_encoding = read_u8(&data);
        } else if (*letters == 'S') {
            cie->is_signal_frame = true;
        } else if (*letters == 'L') {
            cie->lsda_encoding = read_u8(&data);
        } else if (*letters == 'P') {
            /* The personality routine is only stepped over here, so its base does not matter. */
            cie->personality = data.next;
            uint8_t encoding = read_u8(&data);
            if ((encoding & POINTER_BASE_MASK) != POINTER_ALIGNED)
                encoding &= POINTER_FORMAT_MASK;
            usp_cfi_read_pointer(cfi, &data, encoding & ~POINTER_INDIRECT, 0);
        } else if (*letters != 'B' && *letters != 'G') { /* AArch64's second key, and its tags */
            return false;
        }
    }
    return !data.failed;
}

static bool read_cie(const struct cfi *cfi, uint64_t offset, struct cie *cie)
{
    *cie = (struct cie){.offset = offset, .lsda_encoding = POINTER_OMITTED};
    struct entry entry;
    if (!read_entry(cfi, offset, &entry) || !entry.is_cie)
        return false;
    struct reader *body = &entry.body;

    uint8_t version = read_u8(body);
    const char *augmentation = (const char *)body->next;
    while (read_u8(body))
        continue;
    if (body->failed || (version != 1 && version != 3 && version != 4))
        return false;
    if (version == 4 && read_unsigned(body, 2) != cfi->arch->word_size) /* then no segments */
        return false;

    cie->code_factor = read_uleb128(body);
    cie->data_factor = read_sleb128(body);
    uint64_t ra_column = version == 1 ? read_u8(body) : read_uleb128(body);
    if (ra_column >= ROW_COLUMNS || !read_augmentation(cfi, augmentation, body, cie))
        return false;
    cie->ra_column = ra_column;
    cie->program = read_bytes(body, body->left);
    return !body->failed;
}

static bool read_fde_body(const struct cfi *cfi, uint64_t offset, struct entry *entry,
                          struct fde *fde)
{
    struct cie *cie = &fde->cie;
    bool have_cie = cie->program.data && cie->offset == entry->cie_offset;
    if (entry->is_cie)
        return false;
    if (!have_cie && !read_cie(cfi, entry->cie_offset, cie)) {
        cie->program.data = NULL;
        return false;
    }

    struct reader *body = &entry->body;
    fde->offset = offset;
    fde->start = usp_cfi_read_pointer(cfi, body, cie->pointer_encoding, 0);
    fde->end =
        fde->start + read_pointer_value(cfi, body, cie->pointer_encoding & POINTER_FORMAT_MASK);
    fde->augmentation = read_bytes(body, cie->has_augmentation_data ? read_uleb128(body) : 0).data;
    fde->program = read_bytes(body, body->left);
    /* Linkers leave a function that they dropped at address 0, or at the very top. */
    return !body->failed && fde->start != 0 && fde->start < fde->end;
}

__attribute__((flatten)) bool usp_cfi_read_fde(const struct cfi *cfi, uint64_t offset,
                                               struct fde *fde)
{
    struct entry entry;
    return read_entry(cfi, offset, &entry) && read_fde_body(cfi, offset, &entry, fde);
}

/* Zero stands for no pointer, whatever its base. */
static uint64_t read_optional_pointer(const struct cfi *cfi, const struct fde *fde,
                                      struct reader *reader, uint8_t encoding)
{
    struct reader ahead = *reader;
    if (encoding == POINTER_OMITTED ||
        (encoding != POINTER_ALIGNED &&
         !read_pointer_value(cfi, &ahead, encoding & POINTER_FORMAT_MASK) && !ahead.failed))
        return 0;
    return usp_cfi_read_pointer(cfi, reader, encoding, fde->start);
}

static struct reader reader_between(const uint8_t *start, const uint8_t *end)
{
    return reader_over((struct bytes){start, end - start});
}

bool usp_cfi_handlers(const struct cfi *cfi, const struct fde *fde, struct cfi_handlers *handlers)
{
    const struct cie *cie = &fde->cie;
    struct reader lsda = reader_between(fde->augmentation, fde->program.data);
    *handlers =
        (struct cfi_handlers){.lsda = read_optional_pointer(cfi, fde, &lsda, cie->lsda_encoding)};
    if (!cie->personality)
        return !lsda.failed;

    struct reader personality = reader_between(cie->personality, cie->program.data);
    uint8_t encoding = read_u8(&personality);
    handlers->personality_is_indirect = encoding == POINTER_ABSOLUTE || encoding & POINTER_INDIRECT;
    handlers->personality =
        encoding == POINTER_ABSOLUTE
            ? cfi->address + (personality.next - cfi->section.data)
            : read_optional_pointer(cfi, fde, &personality, encoding & ~POINTER_INDIRECT);
    return !lsda.failed && !personality.failed;
}

bool usp_cfi_next_fde(const struct cfi *cfi, size_t *offset, struct fde *fde)
{
    struct entry entry;
    for (size_t at = *offset; read_entry(cfi, at, &entry); at = entry.end) {
        if (read_fde_body(cfi, at, &entry, fde)) {
            *offset = entry.end;
            return true;
        }
    }
    return false;
}
