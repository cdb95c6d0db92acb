/* Any bytes as a binary and as its stack: walks from many pcs, through rows, expressions and the
 * instruction follower, must stay in bounds and end.
 */
#include "support/fuzz.h"
#include "walk/walk.h"

enum { STACK_ADDRESS = 0x10000000, JIT_SIZE = 256, WALKS = 6 };

struct fake_space {
    struct space space;
    struct unwind_info info;
};

/* The start of the stack passes for JIT code. */
static bool find_code(struct space *space, uint64_t address, struct code *code)
{
    const struct unwind_info *info = &((struct fake_space *)space)->info;
    Elf64_Phdr segment;
    bool in_binary = usp_elf_segment_at(&info->elf, address, &segment);
    *code = (struct code){.info = in_binary ? info : NULL};
    return in_binary || address - STACK_ADDRESS < JIT_SIZE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes bytes = {data, size};
    struct fake_space fake;
    const struct arch *arch =
        usp_elf_open(&fake.info.elf, bytes) ? NULL : usp_arch_for(fake.info.elf.machine);
    if (!arch)
        return 0;
    usp_unwind_info_open(&fake.info, arch);
    fake.space = (struct space){.arch = arch,
                                .pc_mask = UINT64_MAX,
                                .stack = bytes_from(bytes, size / 2),
                                .stack_address = STACK_ADDRESS,
                                .find_code = find_code};

    /* The last bytes choose where the walks start. */
    struct reader choices = reader_over(bytes_from(bytes, size - 4 * WALKS));
    for (int i = 0; i < WALKS; i++) {
        struct registers registers = {0};
        uint64_t sp = STACK_ADDRESS + read_unsigned(&choices, 2) % size;
        for (unsigned reg = 0; reg < arch->register_count; reg++)
            register_set(&registers, reg, sp + (reg == arch->sp ? 0 : 8 * reg));
        uint64_t pc = read_unsigned(&choices, 2) % size;
        register_set(&registers, arch->pc, i ? pc : STACK_ADDRESS + pc % JIT_SIZE);
        uint64_t frames[16];
        enum unspool_end end;
        usp_walk(&fake.space, &registers, i % 2 ? WALK_GENERAL : WALK_FAST, frames, 16, &end);
    }
    return 0;
}
