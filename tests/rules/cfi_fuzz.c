/* Any bytes as a binary, and as a bare .debug_frame: every FDE, row and look-up, and the table. */
#include <stdlib.h>

#include "rules/unwind_info.h"
#include "support/fuzz.h"

static bool visit_row(void *cfi, uint64_t start, uint64_t end, const struct row *row)
{
    (void)start, (void)end;
    usp_row_pack(((const struct cfi *)cfi)->arch, row);
    if (row->cfa_kind == CFA_EXPRESSION)
        touch_bytes(usp_row_expression(row, row->cfa_expression));
    for (size_t i = 0; i < ROW_COLUMNS; i++)
        if (row->columns[i].kind >= LOCATION_EXPRESSION)
            touch_bytes(usp_row_expression(row, row->columns[i].operand));
    return true;
}

static void read_all(struct cfi *cfi)
{
    struct cfi_index_entry index[64];
    if (!cfi->index.size)
        usp_cfi_make_index(cfi, index, sizeof index / sizeof *index);
    struct fde fde = {0}, found;
    struct row row;
    for (size_t offset = 0, count = 0; count < 200 && usp_cfi_next_fde(cfi, &offset, &fde);
         count++) {
        usp_cfi_visit_rows(cfi, &fde, visit_row, cfi);
        if (usp_cfi_find_fde(cfi, fde.end - 1, &found))
            usp_cfi_row_at(cfi, &found, fde.end - 1, &row);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes bytes = {data, size};
    struct unwind_info info;
    const struct arch *arch =
        usp_elf_open(&info.elf, bytes) ? NULL : usp_arch_for(info.elf.machine);
    struct cfi cfi;
    if (arch) {
        usp_unwind_info_open(&info, arch);
        Elf64_Shdr section;
        if (usp_elf_find_section(&info.elf, ".debug_frame", &section))
            usp_cfi_open_debug_frame(&info.debug_frame, arch,
                                     usp_elf_section_bytes(&info.elf, &section));
        uint32_t *table = usp_unwind_info_compile(&info);
        free(table);
        read_all(&info.eh_frame);
        cfi = info.debug_frame;
    } else {
        usp_cfi_open_debug_frame(&cfi, &usp_x86_64, bytes);
    }
    read_all(&cfi);
    return 0;
}
