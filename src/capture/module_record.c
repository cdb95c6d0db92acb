/* The records, their copied strings, and a direct-mapped cache from an address to one. */
#include "capture/module_record.h"

#include <stdatomic.h>

#include "capture/caches.h"
#include "capture/generated/jit_memory.h"
#include "capture/memory.h"
#include "capture/tables/rule_cache.h"
#include "image/identity.h"

enum { TEXT_SIZE = 256 << 10, HINT_COUNT = 512, HINT_SHIFT = 14 };

struct slot {
    struct module_record record;
    _Atomic bool ready;
    void *_Atomic attachment;
};

/* Only the pages that get used cost memory. */
static struct {
    _Atomic uint32_t count;
    _Atomic size_t text_used;
    _Atomic uint16_t hints[HINT_COUNT]; /* a record that held a nearby address */
    struct slot slots[MODULE_RECORDS];  /* number 0 is left empty */
    uint8_t text[TEXT_SIZE];
} records;

uint32_t usp_module_limit(void)
{
    uint32_t count = atomic_load(&records.count);
    return count < MODULE_RECORDS ? count + 1 : MODULE_RECORDS;
}

const struct module_record *usp_module_record(uint32_t number)
{
    if (number >= MODULE_RECORDS ||
        !atomic_load_explicit(&records.slots[number].ready, memory_order_acquire))
        return NULL;
    return &records.slots[number].record;
}

void *_Atomic *usp_module_attachment(uint32_t number)
{
    return &records.slots[number].attachment;
}

static struct bytes signature_of(const struct module *module, struct bytes build_id)
{
    return build_id.size || module->permanent ? build_id : module->elf.segments;
}

static bool describes(const struct module_record *record, const struct module *module,
                      struct bytes build_id)
{
    return record && record->start == module->start && record->end == module->end &&
           bytes_equal(record->build_id, build_id) &&
           bytes_equal(module_record_signature(record), signature_of(module, build_id)) &&
           (build_id.size || (strcmp(record->path, module->path) == 0 &&
                              record->layout_sum == usp_elf_layout_sum(&module->elf)));
}

static Elf64_Phdr largest_code_segment(const struct elf *elf)
{
    Elf64_Phdr segment, largest = {0};
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
            segment.p_memsz > largest.p_memsz)
            largest = segment;
    return largest;
}

static uint32_t add_record(const struct module *module, struct bytes build_id)
{
    struct bytes signature = signature_of(module, build_id);
    size_t path_size = strlen(module->path) + 1;
    if (usp_module_limit() == MODULE_RECORDS)
        return 0;
    size_t at = atomic_fetch_add(&records.text_used, signature.size + path_size);
    if (at + signature.size + path_size > TEXT_SIZE)
        return 0;
    uint32_t number = atomic_fetch_add(&records.count, 1) + 1;
    if (number >= MODULE_RECORDS)
        return 0;

    /* Not memcpy: a program's TSan would see that, but not how the record is published. */
    uint8_t *text = &records.text[at];
    usp_memory_peek((uintptr_t)signature.data, text, signature.size);
    usp_memory_peek((uintptr_t)module->path, text + signature.size, path_size);
    Elf64_Phdr code = largest_code_segment(&module->elf);
    bool has_keys = !module->permanent && build_id.size;
    records.slots[number].record = (struct module_record){
        .number = number,
        .start = module->start,
        .end = module->end,
        .code_start = module->elf.bias + code.p_vaddr,
        .code_end = module->elf.bias + code.p_vaddr + code.p_memsz,
        .bias = module->elf.bias,
        .build_id = {text, build_id.size},
        .layout_sum = usp_elf_layout_sum(&module->elf),
        .path = (const char *)text + signature.size,
        .permanent = module->permanent,
        .signature_address = (uintptr_t)signature.data,
        .key_shift = has_keys ? usp_rule_cache_reserve(module->start, module->end) : 0,
    };
    atomic_store(&records.slots[number].ready, true);
    return number;
}

static uint32_t earliest_record(const struct module *module, struct bytes build_id)
{
    for (uint32_t number = 1; number < usp_module_limit(); number++)
        if (describes(usp_module_record(number), module, build_id))
            return number;
    return 0;
}

static __attribute__((noinline)) uint32_t find_or_add(uint64_t address)
{
    struct module module;
    if ((usp_jit_memory_known(address) && usp_module_none_at(address)) ||
        !usp_module_find(address, &module))
        return 0;
    struct bytes build_id = usp_elf_build_id(&module.elf);
    uint32_t number = earliest_record(&module, build_id);
    /* Two threads may add the same module at once. Either record is as good as the other. */
    return number ? number : add_record(&module, build_id);
}

uint32_t usp_module_number(uint64_t address)
{
    _Atomic uint16_t *hint = &records.hints[(address >> HINT_SHIFT) % HINT_COUNT];
    uint32_t number = atomic_load_explicit(hint, memory_order_relaxed);
    const struct module_record *record = usp_module_record(number);
    if (record && module_record_holds(record, address) && module_record_is_loaded(record))
        return number;
    number = find_or_add(address);
    if (cache_is_on(CACHE_MODULE_HINTS))
        atomic_store_explicit(hint, number, memory_order_relaxed);
    return number;
}
