/* Finds the CodeBlob that holds an address. eBPF compiles this file too. */
#pragma once

#include "runtimes/hotspot/process.h"

enum { HOTSPOT_HINTS = 1024, HOTSPOT_FREE_SEGMENT = 0xff, HOTSPOT_MAX_HOPS = 4096 };

struct hotspot_blob {
    uint64_t block, code, end;
    /* Differs for other code in the same place: no two compilations have the same number. */
    uint64_t id;
    uint64_t frame_size; /* in bytes, with the return address; 0 if it states none */
    uint64_t method;     /* 0 unless it is an nmethod */
    union hotspot_object header;
};

/* The blob that an address was last found in, which spares reading the segment map. */
struct hotspot_hints {
    struct hotspot_hint {
        uint64_t block, id;
    } each[HOTSPOT_HINTS];
};

/* A field that is a pointer, but from 25 on an offset from the blob. */
RUNTIME_INLINE uint64_t hotspot_blob_address(const struct hotspot_process *process,
                                             const struct hotspot_blob *blob, uint16_t field)
{
    return process->version < 25
               ? HOTSPOT_FIELD(&blob->header, u64, field)
               : blob->block + process->layout.blob + HOTSPOT_FIELD(&blob->header, i32, field);
}

RUNTIME_INLINE bool hotspot_open_blob(struct runtime_walker *walker, uint64_t block,
                                      struct hotspot_blob *blob)
{
    const struct hotspot_process *process = walker->process;
    const struct hotspot_layout *layout = &process->layout;
    union hotspot_object *header = &blob->header;
    if (!hotspot_read_object(walker, block, header, layout->blob + layout->nmethod_size) ||
        HOTSPOT_FIELD(header, u8, layout->block_used) != 1)
        return false;
    int32_t words = HOTSPOT_FIELD(header, i32, layout->blob_frame_size);
    blob->block = block;
    blob->code = hotspot_blob_address(process, blob, layout->blob_code);
    blob->end = block + layout->blob + (uint32_t)HOTSPOT_FIELD(header, i32, layout->blob_size);
    blob->frame_size = words > 0 ? words * sizeof(uint64_t) : 0;
    blob->method = 0;
    uint64_t serial = HOTSPOT_FIELD(header, u64, layout->blob_name);
    if (HOTSPOT_FIELD(header, u16, layout->blob_header_size) == layout->nmethod_size) {
        blob->method = HOTSPOT_FIELD(header, u64, layout->method);
        serial = HOTSPOT_FIELD(header, i32, layout->compile_id);
        if (!blob->method)
            return false;
    }
    uint64_t id = runtime_mix(process->hash_seed, block);
    blob->id = runtime_mix(runtime_mix(id, serial), blob->method) | 1;
    return true;
}

RUNTIME_INLINE bool hotspot_blob_holds(const struct hotspot_blob *blob, uint64_t address)
{
    return address >= blob->code && address < blob->end;
}

struct hotspot_block_search {
    struct runtime_walker *walker;
    uint64_t entry; /* of the segment map */
    uint8_t hop;
};

static long hotspot_hop(uint32_t turn, struct hotspot_block_search *search)
{
    (void)turn;
    if (!runtime_read(search->walker, search->entry, &search->hop, sizeof search->hop))
        search->hop = HOTSPOT_FREE_SEGMENT;
    search->entry -= search->hop;
    return !search->hop || search->hop == HOTSPOT_FREE_SEGMENT;
}

/* 0 if the address is in none. */
RUNTIME_INLINE uint64_t hotspot_find_block(struct runtime_walker *walker, uint64_t address)
{
    const struct hotspot_heap *heap = hotspot_heap_of(walker->process, address);
    if (!heap)
        return 0;
    uint64_t shift = heap->segment_shift % 64;
    struct hotspot_block_search search = {
        walker, heap->segment_map + ((address - heap->start) >> shift), 1};
    runtime_loop(HOTSPOT_MAX_HOPS, hotspot_hop, &search);
    return search.hop ? 0 : heap->start + ((search.entry - heap->segment_map) << shift);
}

RUNTIME_INLINE bool hotspot_find_blob(struct runtime_walker *walker, uint64_t address,
                                      struct hotspot_hints *hints, struct hotspot_blob *blob)
{
    struct hotspot_hint *hint =
        &hints->each[runtime_bounded(runtime_mix(0, address / 128), HOTSPOT_HINTS - 1)];
    if (address - hint->block < INT32_MAX && hotspot_open_blob(walker, hint->block, blob) &&
        blob->id == hint->id && hotspot_blob_holds(blob, address))
        return true;
    uint64_t block = hotspot_find_block(walker, address);
    if (!block || !hotspot_open_blob(walker, block, blob) || !hotspot_blob_holds(blob, address))
        return false;
    *hint = (struct hotspot_hint){block, blob->id};
    return true;
}
