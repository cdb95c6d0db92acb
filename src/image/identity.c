/* The layout's checksum is FNV-1a, over words. */
#include "image/identity.h"

static uint64_t mix(uint64_t sum, uint64_t word)
{
    return (sum ^ word) * 0x100000001b3;
}

uint32_t usp_elf_layout_sum(const struct elf *elf)
{
    uint64_t sum = 0xcbf29ce484222325;
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD || segment.p_type == PT_GNU_EH_FRAME)
            sum = mix(mix(sum, segment.p_vaddr), segment.p_memsz);
    uint32_t folded = (uint32_t)(sum ^ sum >> 32);
    return folded ? folded : 1;
}

bool usp_elf_is_build(const struct elf *elf, struct bytes build_id, uint32_t layout_sum)
{
    return bytes_equal(usp_elf_build_id(elf), build_id) &&
           (build_id.size || !layout_sum || usp_elf_layout_sum(elf) == layout_sum);
}
