/* Only the kernel knows what is executable, and it is slow to say, so recent answers are kept. */
#include "capture/jit_memory.h"

#include <stdatomic.h>

#include "capture/maps.h"
#include "capture/memory.h"
#include "capture/module.h"

enum { KEPT_RANGES = 64, PAGE_COUNT_BITS = 28, FRAMED_BITS = 13 };

static _Atomic uint64_t kept[KEPT_RANGES]; /* | first page:36 | page count:28 | */
static _Atomic unsigned next_to_replace;

bool usp_jit_memory_known(uint64_t address)
{
    for (int i = 0; i < KEPT_RANGES; i++) {
        uint64_t range = atomic_load_explicit(&kept[i], memory_order_relaxed);
        if (address / MEMORY_PAGE_SIZE - (range >> PAGE_COUNT_BITS) <
            range % (1 << PAGE_COUNT_BITS))
            return true;
    }
    return false;
}

void usp_jit_memory_note(struct address_range range)
{
    uint64_t pages = (range.end - range.start) / MEMORY_PAGE_SIZE;
    if (range.end <= MEMORY_END && pages < 1 << PAGE_COUNT_BITS)
        atomic_store(&kept[atomic_fetch_add(&next_to_replace, 1) % KEPT_RANGES],
                     range.start / MEMORY_PAGE_SIZE << PAGE_COUNT_BITS | pages);
}

/* | size:16 | return address:48 |, or 0 for a frame that is too large. */
static uint64_t framed_key(const struct frame *frame)
{
    uint64_t size = frame->fp - frame->sp;
    return size <= UINT16_MAX && frame->pc < MEMORY_END ? size * MEMORY_END | frame->pc : 0;
}

static _Atomic uint64_t *framed_slot(uint64_t key)
{
    static _Atomic uint64_t framed[1 << FRAMED_BITS];
    return &framed[key * 0x9e3779b97f4a7c15 >> (64 - FRAMED_BITS)];
}

bool usp_jit_keeps_frame_pointer(const struct frame *frame)
{
    uint64_t key = framed_key(frame);
    return key && atomic_load_explicit(framed_slot(key), memory_order_relaxed) == key &&
           usp_module_none_at(frame->pc - 1);
}

void usp_jit_note_frame_pointer(const struct frame *frame)
{
    uint64_t key = framed_key(frame);
    atomic_store_explicit(framed_slot(key), key, memory_order_relaxed);
}

bool usp_find_executable_mapping(uint64_t address, struct address_range *range)
{
    struct own_mapping mapping;
    usp_find_mapping(address, &mapping);
    *range = (struct address_range){mapping.start, mapping.end};
    return mapping.executable && range->start <= address;
}
