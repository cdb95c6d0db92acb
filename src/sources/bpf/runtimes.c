/* Each runtime's program is an object of its own, which shares the main object's maps by name. */
#include "sources/bpf/runtimes.h"

#include <bpf/bpf.h>

#include "record/recorder.h"
#include "runtimes/table.h"
#include "sources/bpf/program.h"

struct bpf_runtimes {
    struct copy_source source;
    struct bpf_object *callers[BPF_PROGRAM_TYPES], *objects[RUNTIME_LIMIT][BPF_PROGRAM_TYPES];
    size_t caller_count;
    uint32_t tried, loaded;
    struct recorder *recorder;
    struct ring_buffer *copies;
    int copies_sent, expected; /* maps */
};

static int take_copy(void *unused, void *copy, size_t size)
{
    (void)unused;
    runtime_copy_add(copy, size);
    return 0;
}

static void drain(struct copy_source *source)
{
    ring_buffer__consume(((struct bpf_runtimes *)source)->copies);
}

static void forget(struct copy_source *source, uint64_t id)
{
    bpf_map_delete_elem(((struct bpf_runtimes *)source)->copies_sent, &id);
}

static int install(const struct bpf_object *caller, uint32_t slot, const struct bpf_object *object,
                   const char *name)
{
    int program = bpf_program__fd(bpf_object__find_program_by_name(object, name));
    return bpf_map_update_elem(bpf_object__find_map_fd_by_name(caller, "programs"), &slot, &program,
                               BPF_ANY);
}

bool bpf_runtimes_add_caller(struct bpf_runtimes *self, struct bpf_object *object)
{
    self->callers[self->caller_count++] = object;
    return install(object, BPF_FINISHING_PROGRAM, object, "finish_sample") == 0;
}

struct bpf_runtimes *bpf_runtimes_new(struct bpf_object *object, struct recorder *recorder)
{
    struct bpf_runtimes self = {
        .source = {drain, forget},
        .recorder = recorder,
        .copies_sent = bpf_object__find_map_fd_by_name(object, "copies_sent"),
        .expected = bpf_object__find_map_fd_by_name(object, "expected"),
    };
    if (!bpf_runtimes_add_caller(&self, object))
        return NULL;
    self.copies =
        ring_buffer__new(bpf_object__find_map_fd_by_name(object, "copies"), take_copy, NULL, NULL);
    if (!self.copies)
        return NULL;
    struct bpf_runtimes *result = g_memdup2(&self, sizeof self);
    runtime_copies_add_source(&result->source);
    return result;
}

void bpf_runtimes_free(struct bpf_runtimes *self)
{
    if (!self)
        return;
    runtime_copies_remove_source(&self->source);
    ring_buffer__free(self->copies);
    for (size_t i = 0; i < RUNTIME_LIMIT; i++)
        for (size_t type = 0; type < self->caller_count; type++)
            bpf_object__close(self->objects[i][type]);
    g_free(self);
}

void bpf_share_maps(struct bpf_object *object, const struct bpf_object *model)
{
    struct bpf_map *map;
    bpf_object__for_each_map(map, object)
    {
        int shared = bpf_object__find_map_fd_by_name(model, bpf_map__name(map));
        if (shared >= 0 && !bpf_map__is_internal(map) &&
            bpf_map__type(map) != BPF_MAP_TYPE_PROG_ARRAY)
            bpf_map__reuse_fd(map, shared);
    }
}

/* `twin` is the same runtime's object for the first type of program, or NULL if this is that. */
static int load_beside(struct bpf_object *object, const struct bpf_object *main,
                       const struct bpf_object *twin, unsigned number)
{
    struct bpf_map *map;
    bpf_object__for_each_map(map, object)
    {
        if (bpf_map__type(map) == BPF_MAP_TYPE_PERCPU_ARRAY)
            bpf_map__set_max_entries(map, BPF_NESTED_SAMPLES);
    }
    bpf_share_maps(object, twin ? twin : main);
    bpf_map__reuse_fd(bpf_object__find_map_by_name(object, "programs"),
                      bpf_object__find_map_fd_by_name(main, "programs"));
    struct bpf_settings settings;
    bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(main, ".rodata.settings"), &(uint32_t){0},
                        &settings);
    settings.runtime = number;
    bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata.settings"), &settings,
                               sizeof settings);
    const struct bpf_program *caller = bpf_object__find_program_by_name(main, "finish_sample");
    bpf_program__set_type(bpf_object__next_program(object, NULL), bpf_program__type(caller));
    return bpf_object__load(object);
}

static bool load(struct bpf_runtimes *self, unsigned number)
{
    if (self->tried >> number & 1)
        return self->loaded >> number & 1;
    self->tried |= 1U << number;
    struct bpf_object **objects = self->objects[number];
    int cause = 0;
    for (size_t type = 0; type < self->caller_count && !cause; type++) {
        if (!(objects[type] = program_open(runtimes[number]->name)))
            return false;
        cause = -load_beside(objects[type], self->callers[type], type ? objects[0] : NULL, number);
        cause = cause ? cause : -install(self->callers[type], number, objects[type], "run_runtime");
    }
    if (cause) {
        recorder_note(self->recorder,
                      "the kernel did not load our eBPF program for %s: %s; "
                      "G_MESSAGES_DEBUG=libbpf shows why",
                      runtimes[number]->title, g_strerror(cause));
        return false;
    }
    self->loaded |= 1U << number;
    return true;
}

/* Returns the runtime's bit if its program is ready for that key. */
static uint32_t supply(struct bpf_runtimes *self, unsigned number, uint64_t key, const void *data)
{
    if (!load(self, number))
        return 0;
    int map = bpf_object__find_map_fd_by_name(self->objects[number][0], "walk_data");
    return map < 0 || bpf_map_update_elem(map, &key, data, BPF_ANY) == 0 ? 1U << number : 0;
}

static void expect(const struct bpf_runtimes *self, uint64_t key, uint32_t walkers)
{
    if (walkers)
        bpf_map_update_elem(self->expected, &key, &walkers, BPF_ANY);
}

void bpf_runtimes_expect_program(struct bpf_runtimes *self, struct binary *program)
{
    uint64_t start = UINT64_MAX, end = 0;
    Elf64_Phdr segment;
    for (size_t i = 0; program && usp_elf_segment(&program->elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X)) {
            start = MIN(start, segment.p_vaddr);
            end = MAX(end, segment.p_vaddr + segment.p_filesz);
        }
    }
    uint32_t walkers = 0;
    for (unsigned i = 0; program && runtimes[i]; i++) {
        if (!runtimes[i]->expect || !runtime_binary(i, program))
            continue;
        g_autofree void *data = g_malloc0(runtimes[i]->walk_data_size);
        if (runtimes[i]->expect(runtime_binary(i, program), -start, data))
            walkers |= supply(self, i, bpf_program_key(start, end), data);
    }
    expect(self, bpf_program_key(start, end), walkers);
}

void bpf_runtimes_load(struct bpf_runtimes *self, uint32_t mask)
{
    for (unsigned i = 0; runtimes[i]; i++)
        if (mask >> i & 1)
            load(self, i);
}

void bpf_runtimes_describe(struct bpf_runtimes *self, const struct layout *layout,
                           struct bpf_process *entry)
{
    const struct runtime_set *set = runtimes_of(layout);
    uint32_t ready = 0;
    for (unsigned i = 0; runtimes[i]; i++)
        if (set->walkable >> i & 1)
            ready |= supply(self, i, layout->pid, set->processes[i]->walk_data);
    entry->steppers = set->steppers & ready;
    entry->walkers = set->walkers & ready;
}

void bpf_runtimes_expect_process(struct bpf_runtimes *self, const struct layout *layout)
{
    struct bpf_process entry;
    bpf_runtimes_describe(self, layout, &entry);
    expect(self, layout->pid, entry.walkers);
}

unsigned bpf_runtimes_owner(struct bpf_runtimes *self, struct binary *binary)
{
    const struct runtime_table *table = binary_runtime_table(binary);
    if (!table)
        return 0;
    load(self, runtime_number(table->runtime));
    return runtime_number(table->runtime);
}
