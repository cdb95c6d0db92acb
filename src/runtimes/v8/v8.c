/* V8's built-in functions: code that its compiler generated when node or Chrome was built. It lies
 * in the binary, but has no CFI and keeps to no ABI, so it is walked as generated code. It is found
 * without a symbol, as the one large stretch of code with no CFI.
 */
#include "runtimes/runtime.h"

enum { LEAST_SIZE = 512 * 1024 };

static bool exports_v8(const struct elf *elf)
{
    static const char prefix[] = "_ZN2v87Isolate";
    struct bytes names = usp_elf_symbols(elf, SHT_DYNSYM).names;
    return names.data && memmem(names.data, names.size, prefix, sizeof prefix - 1);
}

static void find_built_ins(struct unwind_info *info)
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

const struct runtime v8_runtime = {.name = "v8", .title = "V8", .mark_generated = find_built_ins};
