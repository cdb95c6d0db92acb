/* Finds V8's built-ins without a symbol for them, as the one large stretch of code with no CFI. */
#include "runtimes/v8.h"

#include "rules/follow.h"
#include "rules/table_builder.h"
#include "walk/walk.h"

enum { LEAST_SIZE = 512 * 1024 };

/* The eBPF program knows no such step, and leaves the sample to us. */
#define BUILT_IN_RULE ((struct rule){.kind = RULE_RUNTIME})

static struct rule rule_at(const struct runtime *runtime, uint64_t address)
{
    const struct v8_runtime *v8 = (const struct v8_runtime *)runtime;
    return address - v8->start < v8->code.size ? BUILT_IN_RULE : (struct rule){.kind = RULE_NONE};
}

static void add_rules(const struct runtime *runtime, struct table_builder *builder)
{
    const struct v8_runtime *v8 = (const struct v8_runtime *)runtime;
    usp_table_builder_add(builder, v8->start, v8->start + v8->code.size, BUILT_IN_RULE);
}

static enum step_result step(const struct runtime *runtime, struct rule rule, struct walk *walk,
                             struct frame *caller)
{
    (void)rule;
    const struct v8_runtime *v8 = (const struct v8_runtime *)runtime;
    struct space *space = walk->space;
    struct code_point point = {.isa = instruction_set_of(space->arch),
                               .code = v8->code,
                               .offset = caller->pc - walk->code.bias - v8->start,
                               .interrupted = caller->interrupted};
    struct row row;
    if (!usp_follow_jit(&point, &row))
        return STEP_NOT_PACKED;
    return step_packed(usp_row_pack(space->arch, &row), caller, space->pc_mask, space_read_word,
                       space);
}

static bool exports_v8(const struct elf *elf)
{
    static const char prefix[] = "_ZN2v87Isolate";
    struct bytes names = usp_elf_symbols(elf, SHT_DYNSYM).names;
    return names.data && memmem(names.data, names.size, prefix, sizeof prefix - 1);
}

bool usp_v8_runtime_open(struct v8_runtime *v8, const struct unwind_info *info)
{
    *v8 = (struct v8_runtime){.runtime = {rule_at, add_rules, step}};
    if (!exports_v8(&info->elf))
        return false;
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
            v8->start = fde.end;
            v8->code = code;
            return true;
        }
    }
    return false;
}
