/* The list is read by a SIGBUS handler, so it takes no lock: a slot is claimed by its start, and
 * blocks of slots are added but never freed. */
#include "symbols/mapped.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { SLOTS = 255 };

struct slot {
    _Atomic uintptr_t start, size;
};

static struct slot_block {
    struct slot slots[SLOTS];
    struct slot_block *_Atomic next;
} first_block;

static struct slot_block *next_block(struct slot_block *block)
{
    if (!block->next) {
        struct slot_block *none = NULL, *added = calloc(1, sizeof *added);
        if (!atomic_compare_exchange_strong(&block->next, &none, added))
            free(added);
    }
    return block->next;
}

struct bytes usp_map_file(int fd, uint64_t offset, size_t size)
{
    void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, (off_t)offset);
    if (data == MAP_FAILED)
        return (struct bytes){0};
    for (struct slot_block *block = &first_block; block; block = next_block(block)) {
        for (struct slot *slot = block->slots; slot < block->slots + SLOTS; slot++) {
            uintptr_t unused = 0;
            if (!slot->start &&
                atomic_compare_exchange_strong(&slot->start, &unused, (uintptr_t)data)) {
                slot->size = size;
                return (struct bytes){data, size};
            }
        }
    }
    munmap(data, size);
    errno = ENOMEM;
    return (struct bytes){0};
}

static struct slot *slot_holding(uintptr_t address)
{
    for (struct slot_block *block = &first_block; block; block = block->next) {
        for (struct slot *slot = block->slots; slot < block->slots + SLOTS; slot++) {
            /* The start is read again, since the size may be that of the slot's next user. */
            uintptr_t start = slot->start;
            if (start && address - start < slot->size && slot->start == start)
                return slot;
        }
    }
    return NULL;
}

void usp_unmap(struct bytes mapping)
{
    struct slot *slot = slot_holding((uintptr_t)mapping.data);
    if (slot) {
        slot->size = 0;
        slot->start = 0;
    }
    munmap((void *)mapping.data, mapping.size);
}

bool usp_is_mapped_file(uintptr_t address)
{
    return slot_holding(address);
}
