/* Go's function table, as a runtime_table. */
#include <stdlib.h>

#include "runtimes/go/table/function.h"
#include "runtimes/go/table/rules.h"

enum { MAX_CALLS = 256 };

static int look_up(const struct runtime_table *table, uint64_t address,
                   struct unspool_location *locations, int size, uint64_t *start)
{
    struct go_frame frames[MAX_CALLS];
    int length = (int)usp_go_frames(go_program_of(table), address, frames, MAX_CALLS, start);
    for (int i = 0; i < length && i < size; i++)
        locations[i] = (struct unspool_location){.function = frames[i].function,
                                                 .linkage_name = frames[i].function,
                                                 .file = *frames[i].file ? frames[i].file : NULL,
                                                 .line = frames[i].line,
                                                 .start_line = frames[i].start_line};
    return length;
}

/* Go keeps a frame pointer wherever a function has a frame. */
static bool function_of(const struct runtime_table *table, uint32_t index,
                        struct table_function *out, table_span_fn *framed, void *context)
{
    struct go_function function;
    if (!usp_go_function(go_program_of(table), index, &function))
        return false;
    struct go_values frame = usp_go_values(go_program_of(table), &function, function.frame_sizes);
    while (framed && usp_go_next_value(&frame))
        if (frame.value > 0)
            framed(context, frame.start, frame.end);
    *out =
        (struct table_function){function.name, function.start, framed ? frame.end : function.end};
    return true;
}

struct runtime_table *usp_go_table_open(const struct elf *elf)
{
    struct go_program program;
    struct go_table *go = usp_go_open(&program, elf) ? malloc(sizeof *go) : NULL;
    if (!go)
        return NULL;
    go->program = program;
    go->table = (struct runtime_table){
        .rules = usp_go_rules,
        .runtime = "go",
        .section = ".gopclntab",
        .start = program.text_start,
        .end = program.text_end,
        .rules_size = program.functions.size + program.pc_values.size,
        .function_count = program.function_count,
        .look_up = look_up,
        .function = function_of,
    };
    return &go->table;
}
