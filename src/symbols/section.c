/* Decompressing sections. */
#include "symbols/section.h"

#include <endian.h>
#include <libdeflate.h>
#include <lzma.h>
#include <sys/mman.h>
#include <zstd.h>

#include "symbols/buffer.h"

#ifndef ELFCOMPRESS_ZSTD
#define ELFCOMPRESS_ZSTD 2
#endif

enum {
    MAX_RATIO = 1032, /* deflate can do no better, and debug info comes nowhere near it */
    HUGE_PAGE = 2 << 20,
    XZ_MEMORY_LIMIT = 256 << 20,
};

static bool has_old_spelling(const char *name)
{
    return strncmp(name, ".zdebug_", 8) == 0;
}

bool usp_section_find(const struct elf *elf, const char *name, Elf64_Shdr *header)
{
    /* Backwards, since gcc puts a .dwo's type units first, in sections of the same name. */
    for (size_t i = elf->sections.size / ELF_SIZE(elf, Shdr);
         i-- && usp_elf_section(elf, i, header);) {
        const char *found = usp_elf_section_name(elf, header);
        if (has_old_spelling(found) ? strcmp(found + 2, name + 1) == 0 : strcmp(found, name) == 0)
            return header->sh_type != SHT_NOBITS && header->sh_size;
    }
    return false;
}

bool usp_section_is_compressed(const struct elf *elf, const Elf64_Shdr *header)
{
    return (header->sh_flags & SHF_COMPRESSED) ||
           has_old_spelling(usp_elf_section_name(elf, header));
}

/* Faulting small pages in one at a time would cost about as much as filling them. */
static void *allocate_output(size_t size)
{
    if (size < HUGE_PAGE)
        return malloc(size);
    size = (size + HUGE_PAGE - 1) & -(size_t)HUGE_PAGE;
    void *memory = aligned_alloc(HUGE_PAGE, size);
    if (memory)
        madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

static bool decompress(uint32_t method, struct bytes packed, void *out, size_t size)
{
    if (method == ELFCOMPRESS_ZSTD)
        return ZSTD_decompress(out, size, packed.data, packed.size) == size;
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    bool done = inflater && method == ELFCOMPRESS_ZLIB &&
                libdeflate_zlib_decompress(inflater, packed.data, packed.size, out, size, NULL) ==
                    LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    return done;
}

bool usp_section_read(const struct elf *elf, const char *name, struct section *section)
{
    *section = (struct section){0};
    Elf64_Shdr header;
    if (!usp_section_find(elf, name, &header))
        return true;
    struct bytes stored = usp_elf_section_bytes(elf, &header);
    if (!usp_section_is_compressed(elf, &header)) {
        section->bytes = stored;
        return stored.data;
    }

    struct reader reader = reader_over(stored);
    uint32_t method = ELFCOMPRESS_ZLIB;
    uint64_t size;
    if (header.sh_flags & SHF_COMPRESSED) {
        method = (uint32_t)read_unsigned(&reader, 8);
        size = read_unsigned(&reader, 8);
        read_bytes(&reader, 8);
    } else {
        read_bytes(&reader, strlen("ZLIB"));
        size = be64toh(read_unsigned(&reader, 8));
    }
    uint8_t *out =
        reader.failed || size / MAX_RATIO > reader.left ? NULL : allocate_output(size + 1);
    if (!out || !decompress(method, read_bytes(&reader, reader.left), out, size)) {
        free(out);
        return false;
    }
    out[size] = 0; /* libdw may read a damaged string up to a NUL */
    *section = (struct section){{out, size}, out};
    return true;
}

bool usp_section_read_mini_debug_info(const struct elf *elf, struct section *section)
{
    *section = (struct section){0};
    Elf64_Shdr header;
    if (!usp_section_find(elf, ".gnu_debugdata", &header))
        return true;
    struct bytes packed = usp_elf_section_bytes(elf, &header);
    lzma_stream stream = LZMA_STREAM_INIT;
    stream.next_in = packed.data;
    stream.avail_in = packed.size;
    struct buffer out = {0};
    lzma_ret status = lzma_stream_decoder(&stream, XZ_MEMORY_LIMIT, 0);
    while (status == LZMA_OK && out.size / MAX_RATIO < packed.size &&
           buffer_reserve(&out, packed.size)) {
        stream.next_out = (uint8_t *)out.data + out.size;
        stream.avail_out = out.capacity - out.size;
        status = lzma_code(&stream, LZMA_FINISH);
        out.size = stream.total_out;
    }
    lzma_end(&stream);
    if (status != LZMA_STREAM_END)
        buffer_free(&out);
    *section = (struct section){buffer_bytes(&out), out.data};
    return status == LZMA_STREAM_END;
}
