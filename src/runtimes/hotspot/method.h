/* Identifies a Method, and copies its names and lines while a frame keeps its class loaded.
 * eBPF compiles this file too.
 *
 * An unloaded class's memory is used again, so an id covers more than addresses: each Symbol has a
 * random number of its own.
 */
#pragma once

#include "runtimes/hotspot/process.h"

enum hotspot_name_part {
    HOTSPOT_CLASS,
    HOTSPOT_METHOD,
    HOTSPOT_FILE,
    HOTSPOT_LINES,
    HOTSPOT_PARTS
};

/* One less than a power of two. A part that is longer is cut. */
enum { HOTSPOT_MAX_SYMBOL = 1023, HOTSPOT_MAX_LINES = 4095 };

/* What is shared. A stub has only a HOTSPOT_METHOD, and that may end early with a 0. */
struct hotspot_name {
    uint64_t id;
    uint16_t sizes[HOTSPOT_PARTS];
    uint8_t parts[2 * (HOTSPOT_MAX_LINES + 1)]; /* one after another */
};

struct hotspot_method {
    uint64_t id;
    uint64_t code, code_size; /* its bytecodes; none if it is native */
    uint64_t lines_size;      /* at most. They follow the bytecodes. */
    uint64_t pool, class, class_name, name;
    union hotspot_object const_method;
};

/* Its length and its random number; 0 if it can't be read. */
RUNTIME_INLINE uint64_t hotspot_symbol_header(struct runtime_walker *walker, uint64_t symbol)
{
    const struct hotspot_layout *layout = &((struct hotspot_process *)walker->process)->layout;
    return runtime_word(walker, symbol) & ~(0xffffULL << layout->symbol_refcount % 8 * 8);
}

RUNTIME_INLINE uint64_t hotspot_pool_symbol(struct runtime_walker *walker, uint64_t pool,
                                            uint16_t index)
{
    const struct hotspot_layout *layout = &((struct hotspot_process *)walker->process)->layout;
    return runtime_word(walker, pool + layout->pool_size + index * sizeof(uint64_t));
}

/* False if what is there is no Method. */
RUNTIME_INLINE bool hotspot_open_method(struct runtime_walker *walker, uint64_t address,
                                        struct hotspot_method *method)
{
    const struct hotspot_process *process = walker->process;
    const struct hotspot_layout *layout = &process->layout;
    union hotspot_object *fields = &method->const_method;
    uint64_t const_method = runtime_word(walker, address + layout->const_method);
    if (!hotspot_read_object(walker, const_method, fields, layout->const_method_size))
        return false;
    uint64_t size = (uint32_t)HOTSPOT_FIELD(fields, i32, layout->size_in_words) * sizeof(uint64_t);
    uint16_t name_index = HOTSPOT_FIELD(fields, u16, layout->name_index);
    method->code = const_method + layout->const_method_size;
    method->code_size = HOTSPOT_FIELD(fields, u16, layout->code_size);
    method->lines_size = size - layout->const_method_size - method->code_size;
    method->pool = HOTSPOT_FIELD(fields, u64, layout->pool);
    method->name = hotspot_pool_symbol(walker, method->pool, name_index);
    method->class = runtime_word(walker, method->pool + layout->holder);
    method->class_name = runtime_word(walker, method->class + layout->class_name);
    uint64_t name_header = hotspot_symbol_header(walker, method->name),
             class_header = hotspot_symbol_header(walker, method->class_name);

    uint64_t id = runtime_mix(process->hash_seed, const_method);
    id = runtime_mix(runtime_mix(id, method->name), name_header);
    id = runtime_mix(runtime_mix(id, method->class_name), class_header);
    method->id = runtime_mix(id, size << 16 | method->code_size) | 1;
    return name_header && class_header && method->lines_size < size;
}

/* Appends a part. `used` counts the bytes of those before it. */
RUNTIME_INLINE bool hotspot_copy_part(struct runtime_walker *walker, struct hotspot_name *name,
                                      enum hotspot_name_part part, uint64_t address, uint64_t size,
                                      uint64_t *used)
{
    uint8_t *out = &name->parts[runtime_bounded(*used, HOTSPOT_MAX_LINES)];
    name->sizes[part] = size;
    *used += size;
    return !size || runtime_read(walker, address, out, runtime_bounded(size, HOTSPOT_MAX_LINES));
}

RUNTIME_INLINE bool hotspot_copy_symbol(struct runtime_walker *walker, struct hotspot_name *name,
                                        enum hotspot_name_part part, uint64_t symbol,
                                        uint64_t *used)
{
    const struct hotspot_layout *layout = &((struct hotspot_process *)walker->process)->layout;
    uint64_t size = (uint16_t)runtime_word(walker, symbol + layout->symbol_length);
    return hotspot_copy_part(walker, name, part, symbol + layout->symbol_body,
                             size < HOTSPOT_MAX_SYMBOL ? size : HOTSPOT_MAX_SYMBOL, used);
}

RUNTIME_INLINE bool hotspot_share_name(struct runtime_walker *walker, struct hotspot_name *name,
                                       uint64_t id, uint64_t used)
{
    name->id = id;
    return runtime_share(walker, name,
                         offsetof(struct hotspot_name, parts) +
                             runtime_bounded(used, sizeof name->parts - 1));
}

/* `name` is room to work in. */
RUNTIME_INLINE bool hotspot_share_method(struct runtime_walker *walker,
                                         const struct hotspot_method *method, uint64_t id,
                                         struct hotspot_name *name)
{
    const struct hotspot_process *process = walker->process;
    const struct hotspot_layout *layout = &process->layout;
    uint16_t file_index = runtime_word(
        walker, (process->version < 17 ? method->class : method->pool) + layout->file_index);
    uint64_t file = file_index ? hotspot_pool_symbol(walker, method->pool, file_index) : 0;
    uint64_t used = 0, lines_size = 0;
    if (HOTSPOT_FIELD(&method->const_method, u16, layout->flags) & layout->has_lines)
        lines_size =
            method->lines_size < HOTSPOT_MAX_LINES ? method->lines_size : HOTSPOT_MAX_LINES;
    return hotspot_copy_symbol(walker, name, HOTSPOT_CLASS, method->class_name, &used) &&
           hotspot_copy_symbol(walker, name, HOTSPOT_METHOD, method->name, &used) &&
           hotspot_copy_symbol(walker, name, HOTSPOT_FILE, file, &used) &&
           hotspot_copy_part(walker, name, HOTSPOT_LINES, method->code + method->code_size,
                             lines_size, &used) &&
           hotspot_share_name(walker, name, id, used);
}
