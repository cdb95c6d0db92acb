/* Copies tables into the arena, and writes each process's entry. */
#include "sampler/bpf/tables.h"

#include <bpf/bpf.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rules/table.h"
#include "sampler/python.h"
#include "target/clock.h"

/* The kernel is slow to hear that code was replaced. So where that happens, it gets no table until
 * the code has stayed this long, and samples come raw. */
#define SETTLE_NS NS_PER_SECOND

/* If the tables in use don't fit, some samples come raw, rather than all being built over and over.
 */
#define LEAST_EPOCH_NS (60 * NS_PER_SECOND)

/* Kept with a binary. */
struct placement {
    uint32_t epoch;
    uint32_t table; /* 0 if it has none */
};

/* Kept with a layout: its last entry. */
struct publication {
    uint64_t time_ns, generation, table_count;
    uint32_t serial;
};

static G_DEFINE_QUARK(placement, placement) static G_DEFINE_QUARK(publication, publication)

    static void *attachment(GData **attachments, GQuark key, size_t size)
{
    void *data = g_datalist_id_get_data(attachments, key);
    if (!data)
        g_datalist_id_set_data_full(attachments, key, data = g_malloc0(size), g_free);
    return data;
}

/* Maps only what it writes, and only for the moment, so that the pages are not counted twice. */
static bool write_words(const struct bpf_tables *tables, uint32_t index, const uint32_t *words,
                        size_t count)
{
    size_t offset = index * sizeof *words, skipped = offset % getpagesize();
    size_t size = skipped + count * sizeof *words;
    uint8_t *window = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, tables->arena,
                           (off_t)(offset - skipped));
    if (window == MAP_FAILED)
        return false;
    memcpy(window + skipped, words, count * sizeof *words);
    munmap(window, size);
    return true;
}

static bool make_room(struct bpf_tables *tables, uint32_t count)
{
    if (count <= tables->arena_words - tables->used_words)
        return true;
    uint32_t oldest = tables->last_serial + 1;
    if (count > tables->arena_words - ARENA_FIRST_TABLE ||
        (tables->emptied_ns && monotonic_ns() - tables->emptied_ns < LEAST_EPOCH_NS) ||
        !write_words(tables, ARENA_OLDEST_SERIAL, &oldest, 1))
        return false;
    tables->epoch++;
    tables->emptied_ns = monotonic_ns();
    tables->used_words = ARENA_FIRST_TABLE;
    return true;
}

static void load_table(struct bpf_tables *tables, struct binary *binary)
{
    struct placement *placement =
        attachment(&binary->attachments, placement_quark(), sizeof *placement);
    if (placement->epoch == tables->epoch)
        return;
    const struct unwind_info *info = binary_unwind_info(binary);
    uint32_t *built = info->table ? NULL : usp_unwind_info_compile(info);
    const uint32_t *table = built ? built : info->table;
    bool loaded = table && make_room(tables, table[TABLE_SIZE]) &&
                  write_words(tables, tables->used_words, table, table[TABLE_SIZE]);
    *placement = (struct placement){tables->epoch, loaded ? tables->used_words : 0};
    if (loaded) {
        tables->used_words += table[TABLE_SIZE];
        tables->table_count++;
    }
    free(built);
    binary_release_pages(binary);
}

static uint32_t table_of(const struct bpf_tables *tables, const struct mapping *mapping,
                         uint64_t now)
{
    if (!mapping->binary || mapping->end - mapping->start > UINT32_MAX ||
        (mapping->replaced_ns && now - mapping->replaced_ns < SETTLE_NS))
        return 0;
    const struct placement *placement =
        g_datalist_id_get_data(&mapping->binary->attachments, placement_quark());
    return placement && placement->epoch == tables->epoch ? placement->table : 0;
}

static void publish(struct bpf_tables *tables, const struct bpf_sample *sample,
                    struct layout *layout)
{
    uint64_t now = monotonic_ns();
    struct bpf_process process = {.identity = sample->identity,
                                  .generation = layout->generation,
                                  .serial = ++tables->last_serial};
    if (python_process_of(layout))
        process.python = *python_process_of(layout);
    size_t count = 0;
    for (size_t i = 0; i < layout->mappings->len && count < BPF_MAX_MAPPINGS; i++) {
        const struct mapping *mapping = &g_array_index(layout->mappings, struct mapping, i);
        uint32_t table = table_of(tables, mapping, now);
        if (table)
            process.mappings[count++] = (struct bpf_mapping){mapping->start, mapping->bias,
                                                             mapping->end - mapping->start, table};
    }
    while (count < BPF_MAX_MAPPINGS)
        process.mappings[count++].start = INT64_MAX;
    bpf_map_update_elem(tables->processes, &sample->pid, &process, BPF_ANY);
}

void bpf_tables_supply(struct bpf_tables *tables, const struct bpf_sample *sample,
                       struct layout *layout, const struct walked_stack *stack)
{
    const struct mapping *previous = NULL;
    for (size_t i = 0; i <= stack->depth; i++) {
        uint64_t pc =
            i < stack->depth ? frame_word_lookup_pc(stack->frames[i]) : sample->unknown_pc;
        const struct mapping *mapping = layout_find(layout, pc);
        if (mapping && mapping != previous && mapping->binary)
            load_table(tables, mapping->binary);
        previous = mapping;
    }
    struct publication *last = attachment(&layout->attachments, publication_quark(), sizeof *last);
    bool is_news =
        last->generation != layout->generation || last->table_count != tables->table_count;
    bool went_missing = sample->time_ns > last->time_ns && sample->serial != last->serial;
    if (!is_news && !went_missing && sample->time_ns < last->time_ns + SETTLE_NS)
        return;
    publish(tables, sample, layout);
    *last = (struct publication){monotonic_ns(), layout->generation, tables->table_count,
                                 tables->last_serial};
}
