/* A stack is published once, when a row first needs it, and shares the nodes of its callers. */
#include "heap/publish.h"

#include <string.h>

#include "capture/maps.h"
#include "capture/memory.h"
#include "capture/module_record.h"
#include "heap/process.h"

/* Returns an offset in the table's text, or 0. */
static uint32_t reserve_text(struct heap_table *table, size_t size)
{
    size = (size + 3) & ~(size_t)3;
    if (atomic_load(&table->text_size) + size > HEAP_TEXT_BYTES)
        return 0;
    uint32_t offset = atomic_fetch_add(&table->text_size, size);
    return offset + size <= HEAP_TEXT_BYTES ? offset : 0;
}

/* The word is the place's own address, where no code can be. */
uint64_t usp_heap_publish_place(const char *function, const char *file, uint32_t line)
{
    struct heap_table *table = usp_heap_process->table;
    uint32_t offset =
        reserve_text(table, sizeof(struct heap_place) + strlen(function) + strlen(file) + 2);
    if (!offset)
        return 0;
    struct heap_place *place = (struct heap_place *)&table->text[offset];
    place->line = line;
    stpcpy(stpcpy(place->names, function) + 1, file);
    return (uintptr_t)place;
}

static void publish_module(struct heap_table *table, uint32_t number)
{
    const struct module_record *record = usp_module_record(number);
    /* Not on the stack, which may be a small one. */
    char *path = record ? usp_memory_map(PATH_MAX) : NULL;
    if (!path)
        return;
    struct own_mapping found;
    const char *name = path;
    if (!usp_find_file_mapping(record->code_start, record->code_end, true, &found, path)) {
        found = (struct own_mapping){.start = record->code_start,
                                     .end = record->code_end,
                                     .offset = record->code_start - record->bias};
        name = record->path;
    }
    uint32_t offset = reserve_text(table, strlen(name) + 1);
    if (offset) {
        memcpy(&table->text[offset], name, strlen(name));
        struct heap_module *module = &table->modules[number];
        module->start = found.start;
        module->end = found.end;
        module->offset = found.offset;
        module->device = found.device;
        module->inode = found.inode;
        module->is_program = !*record->path;
        atomic_store(&module->path, offset);
        for (uint32_t limit = 0; limit <= number;)
            if (atomic_compare_exchange_weak(&table->module_limit, &limit, number + 1))
                break;
    }
    usp_memory_unmap(path, PATH_MAX);
}

static void write_node(struct heap_table *table, uint32_t id, const struct stack_node *node)
{
    struct heap_node *copy = &table->nodes[id];
    uint64_t offset = node->frame - (uintptr_t)table->text;
    bool is_named = offset < HEAP_TEXT_BYTES;
    copy->value = !node->depth ? node->end : is_named ? offset : node->frame;
    copy->kind = !node->depth ? HEAP_NODE_ROOT : is_named ? HEAP_NODE_NAMED : HEAP_NODE_NATIVE;
    copy->caller = node->caller;
    copy->module = node->module < HEAP_MAX_MODULES ? node->module : 0;
    if (copy->module && !atomic_load(&table->modules[copy->module].path))
        publish_module(table, copy->module);
}

/* Threads may publish the same nodes at once, and write the same values. One that stops at a node
 * of another's relies on its callers, so they are marked only once the whole stack is written. */
void usp_heap_publish_stack(uint32_t id)
{
    struct heap_table *table = usp_heap_process->table;
    uint32_t end = id;
    for (struct stack_node node;
         !atomic_load_explicit(&table->nodes[end].is_published, memory_order_acquire) &&
         usp_stack_table_get(end, &node);
         end = node.caller)
        write_node(table, end, &node);
    for (; id != end; id = table->nodes[id].caller)
        atomic_store_explicit(&table->nodes[id].is_published, true, memory_order_release);
}
