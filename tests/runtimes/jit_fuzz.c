/* Any bytes, as a perf map, a jitdump and a Python table of lines. */
#include "support/fuzz.h"

#include <stdlib.h>

#include "runtimes/perf_map/formats.h"
#include "runtimes/python/binary.h"

static void check_inside(struct bytes name, const uint8_t *data, size_t size)
{
    if (name.size && (name.data < data || name.data + name.size > data + size))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {data, size};
    struct jit_code code;
    for (struct reader text = reader_over(input); usp_perf_map_next(&text, &code);)
        check_inside(code.name, data, size);
    struct jitdump dump = {0};
    for (struct reader file = reader_over(input); usp_jitdump_next(&dump, &file, &code);)
        check_inside(code.name, data, size);
    for (unsigned minor = 9; minor <= 11; minor++)
        usp_python_line(minor, input, 1, size);
    return 0;
}
