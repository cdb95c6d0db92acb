/* Any file, as a Go program: every rule and name that it yields. */
#include "support/fuzz.h"

#include <stdlib.h>

#include "rules/table_builder.h"
#include "runtimes/go/table/rules.h"
#include "runtimes/python/binary.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct elf elf;
    if (usp_elf_open(&elf, (struct bytes){data, size}))
        return 0;
    struct python_binary python;
    usp_python_open(&python, &elf);
    struct runtime_table *table = usp_runtime_table_open(&elf);
    if (!table)
        return 0;

    struct table_builder *builder = usp_table_builder_new();
    table->rules.add_rules(&table->rules, builder);
    free(usp_table_builder_finish(builder));
    const struct go_program *program = go_program_of(table);
    for (uint64_t offset = 0; offset < program->text.size; offset += program->text.size / 500 + 1) {
        struct go_frame frames[8];
        uint64_t start;
        table->rules.rule_at(&table->rules, program->text_start + offset);
        usp_go_frames(program, program->text_start + offset, frames, 8, &start);
    }
    free(table);
    return 0;
}
