/* Usage: sframe_check FILE
 *
 * Checks the rule at every address that .sframe covers against the one from .eh_frame, both looked
 * up and from a table. Prints "version VERSION, ADDRESSES addresses, WRONG wrong".
 */
#include <stdio.h>

#include "binary.h"
#include "rules/table.h"

static struct unwind_info info, sframe_only;
static size_t address_count, wrong_count;

static bool check_range(void *table, uint64_t start, uint64_t end, const struct row *row)
{
    (void)row;
    for (uint64_t address = start; address < end; address++, address_count++) {
        struct rule expected = usp_unwind_info_rule(&info, address);
        if (expected.kind == RULE_PLT)
            expected = (struct rule){RULE_SP, address % 16 >= expected.cfa_offset ? 16 : 8, 8, 0};
        if (!rule_equal(usp_unwind_info_rule(&sframe_only, address), expected) ||
            !rule_equal(table_lookup(table, address), expected))
            printf("%#lx differs (%zu)\n", (unsigned long)address, ++wrong_count);
    }
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    open_binary(argv[1], &info);
    sframe_only = (struct unwind_info){.arch = info.arch, .elf = info.elf, .sframe = info.sframe};
    info.sframe.function_count = 0;
    usp_sframe_visit_rows(&sframe_only.sframe, check_range, usp_unwind_info_compile(&sframe_only));
    printf("version %d, %zu addresses, %zu wrong\n", info.sframe.version, address_count,
           wrong_count);
    return wrong_count != 0;
}
