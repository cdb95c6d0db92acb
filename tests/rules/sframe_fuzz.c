/* Any bytes as an .sframe section: no fault, no hang, and rows that are in order. */
#include <stdlib.h>

#include "rules/unwind_info.h"
#include "support/fuzz.h"

enum { SEGMENT_SFRAME = 0x6474e554, MAX_ROWS = 4096 };

struct tour {
    const struct sframe *sframe;
    int rows_left;
};

static bool look_up(void *context, uint64_t start, uint64_t end, const struct row *row)
{
    struct tour *tour = context;
    if (start > end)
        abort();
    usp_row_pack(tour->sframe->arch, row);
    struct row found;
    if (tour->rows_left % 64 == 0 && usp_sframe_row_at(tour->sframe, end - 1, &found))
        usp_row_pack(tour->sframe->arch, &found);
    return --tour->rows_left > 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Elf64_Phdr segment = {.p_type = SEGMENT_SFRAME, .p_vaddr = 0x10000, .p_filesz = size};
    struct elf elf = {.file = {data, size}, .segments = {(uint8_t *)&segment, sizeof segment}};
    struct sframe sframe;
    if (usp_sframe_open(&sframe, &usp_x86_64, &elf) || usp_sframe_open(&sframe, &usp_aarch64, &elf))
        usp_sframe_visit_rows(&sframe, look_up, &(struct tour){&sframe, MAX_ROWS});
    return 0;
}
