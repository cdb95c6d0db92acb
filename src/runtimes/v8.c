/* Finds V8's built-ins without a symbol for them, as the one large stretch of code with no CFI. */
#include "runtimes/v8.h"

enum { LEAST_SIZE = 512 * 1024 };

static bool exports_v8(const struct elf *elf)
{
    static const char prefix[] = "_ZN2v87Isolate";
    struct bytes names = usp_elf_symbols(elf, SHT_DYNSYM).names;
    return names.data && memmem(names.data, names.size, prefix, sizeof prefix - 1);
}

void usp_v8_find_built_ins(struct unwind_info *info)
{
    if (!exports_v8(&info->elf))
        return;
    const struct cfi *cfi = &info->eh_frame;
    struct cfi_index_entry pair[2];
    for (size_t offset = 0; bytes_copy(cfi->index, offset, pair, sizeof pair);
         offset += sizeof *pair) {
        uint64_t start = cfi->index_base + pair[0].function,
                 end = cfi->index_base + pair[1].function;
        struct fde fde = {0};
        if (end < start + LEAST_SIZE || !usp_cfi_find_fde(cfi, start, &fde) || fde.end > end)
            continue;
        struct bytes code = bytes_slice(usp_elf_bytes_at(&info->elf, fde.end), 0, end - fde.end);
        if (code.size >= LEAST_SIZE) {
            info->generated_start = fde.end;
            info->generated_size = code.size;
            return;
        }
    }
}
