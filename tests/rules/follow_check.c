/* Usage: follow_check FILE [EVERY]
 *
 * Follows the code of a binary as if it had no CFI, from each instruction and each return address
 * of every EVERY-th function, and holds the result against the CFI that its compiler wrote.
 * Prints "AGREED GAVE_UP DIFFERENT" for the instructions, and then for the return addresses.
 */
#include <glib.h>
#include <stdio.h>
#include <stdlib.h>

#include "rules/cfi.h"
#include "rules/follow/follow.h"

enum outcome { AGREED, GAVE_UP, DIFFERENT, NOT_COMPARABLE, OUTCOMES };

struct check {
    struct elf elf;
    struct cfi cfi;
    unsigned long counts[2][OUTCOMES];
};

static bool is_saved(struct location location)
{
    return location.kind == LOCATION_OFFSET || location.kind == LOCATION_RED_ZONE;
}

/* A register that is saved but not yet changed, or already restored, is rightly in two places. */
static bool column_agrees(struct location truth, struct location ours, bool interrupted)
{
    if (ours.kind == LOCATION_UNDEFINED || truth.kind > LOCATION_RED_ZONE)
        return true;
    if (is_saved(truth) && is_saved(ours))
        return truth.operand == ours.operand;
    if (is_saved(truth))
        return ours.kind == LOCATION_SAME || ours.kind == LOCATION_REGISTER;
    /* Compilers may describe a save some instructions late. */
    return ours.kind == LOCATION_SAME || interrupted;
}

static enum outcome check_point(const struct check *check, const struct fde *fde, uint64_t address,
                                const struct code_point *point)
{
    const struct arch *arch = check->cfi.arch;
    struct row truth, ours;
    if (!usp_cfi_row_at(&check->cfi, fde, address - !point->interrupted, &truth) ||
        truth.cfa_kind != CFA_REGISTER || truth.columns[arch->ra].kind == LOCATION_UNDEFINED)
        return NOT_COMPARABLE;
    if (!usp_follow(point, &ours))
        return GAVE_UP;
    /* On x86, the CFI of a function that keeps a frame pointer says so. */
    bool invents_fp = ours.cfa_register == arch->fp && !arch->has_link_register;
    if (ours.cfa_register != truth.cfa_register && !invents_fp)
        return NOT_COMPARABLE;
    if (ours.cfa_register == truth.cfa_register && ours.cfa_offset == truth.cfa_offset &&
        column_agrees(truth.columns[arch->ra], ours.columns[arch->ra], point->interrupted) &&
        column_agrees(truth.columns[arch->fp], ours.columns[arch->fp], point->interrupted))
        return AGREED;
    fprintf(stderr, "%s %lx: CFA offset %d, not %d\n", point->interrupted ? "at" : "returning to",
            address, ours.cfa_offset, truth.cfa_offset);
    return DIFFERENT;
}

static void check_function(struct check *check, const struct fde *fde)
{
    Elf64_Phdr segment;
    if (!usp_elf_segment_at(&check->elf, fde->start, &segment))
        return;
    struct code_point point = {.isa = instruction_set_of(check->cfi.arch),
                               .code = usp_elf_segment_bytes(&check->elf, &segment)};
    for (uint64_t address = fde->start; address < fde->end;) {
        struct instruction instruction;
        point.offset = address - segment.p_vaddr;
        point.interrupted = true;
        if (!point.isa->decode(point.code, point.offset, &instruction))
            return;
        /* Much padding never runs, and its CFI is that of whatever came before. */
        if (instruction.flow != FLOW_PADDING)
            check->counts[0][check_point(check, fde, address, &point)]++;
        address += instruction.length;
        point.offset += instruction.length;
        point.interrupted = false;
        if (instruction.flow == FLOW_CALL)
            check->counts[1][check_point(check, fde, address, &point)]++;
    }
}

int main(int argc, char **argv)
{
    static struct check check;
    g_autoptr(GMappedFile) file = argc > 1 ? g_mapped_file_new(argv[1], false, NULL) : NULL;
    if (!file)
        return 2;
    struct bytes bytes = {(uint8_t *)g_mapped_file_get_contents(file),
                          g_mapped_file_get_length(file)};
    if (usp_elf_open(&check.elf, bytes) ||
        !usp_cfi_open_eh_frame(&check.cfi, usp_arch_for(check.elf.machine), &check.elf))
        return 2;

    unsigned long every = argc > 2 ? strtoul(argv[2], NULL, 10) : 1, number = 0;
    struct fde fde = {0};
    for (size_t offset = 0; usp_cfi_next_fde(&check.cfi, &offset, &fde);)
        if (number++ % every == 0)
            check_function(&check, &fde);
    for (int i = 0; i < 2; i++)
        printf("%lu %lu %lu\n", check.counts[i][AGREED], check.counts[i][GAVE_UP],
               check.counts[i][DIFFERENT]);
    return 0;
}
