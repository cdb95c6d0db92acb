/* Takes arbitrary bytes as a line table, a range list, a package's table of units and a cached
 * block. */
#include "support/fuzz.h"
#include "symbols/dwarf/directory.h"
#include "symbols/dwarf/lines.h"
#include "symbols/dwarf/split.h"

static volatile size_t touched;

static void look_up(const struct unit_index *index, uint64_t address)
{
    struct unspool_location place = {0};
    if (index && usp_unit_index_lookup(index, address, &place, 1))
        touched = strlen(place.file ? place.file : "") +
                  strlen(place.linkage_name ? place.linkage_name : "");
}

static void read_ranges(struct split_ranges split, struct bytes list)
{
    struct ranges ranges = {.split = &split, .list = reader_over(list)};
    for (uint64_t start, end; usp_ranges_next(&ranges, &start, &end);)
        touched = end - start;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes input = {data, size};
    uint64_t address = 0;
    bytes_copy(input, size - sizeof address, &address, sizeof address);

    struct dwarf_sections sections = {0};
    for (size_t i = 0; i < DEBUG_SECTIONS; i++)
        sections.of[i].bytes = input;
    struct unit_builder builder = {.code = {1, UINT64_MAX}};
    struct line_table lines = {.builder = &builder};
    if (usp_lines_open(&lines, &sections, 0))
        usp_lines_run(&lines);
    usp_lines_free(&lines);
    struct unit_index *built = usp_unit_builder_finish(&builder);
    look_up(built, address);
    free(built);

    read_ranges((struct split_ranges){.addresses = input, .lists = input}, input);
    read_ranges((struct split_ranges){.pairs = input}, input);
    usp_split_narrow(&sections, input, address);
    look_up(usp_unit_index_view(input), address);
    struct directory directory;
    if (usp_directory_view(&directory, input))
        touched = edges_value_at(directory.edges, address);
    return 0;
}
