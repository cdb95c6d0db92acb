/* From an address to its FDE, through the search table: the linker's, or one made here. */
#include "rules/cfi_entry.h"

static struct cfi_index_entry index_entry(const struct cfi *cfi, size_t position)
{
    struct cfi_index_entry entry;
    memcpy(&entry, cfi->index.data + position * sizeof entry, sizeof entry);
    return entry;
}

bool usp_cfi_indexed_fde(const struct cfi *cfi, size_t position, struct fde *fde)
{
    return usp_cfi_read_fde(cfi, cfi->index_base + index_entry(cfi, position).fde - cfi->address,
                            fde);
}

static bool covers(const struct fde *fde, uint64_t address)
{
    return fde->start <= address && address < fde->end;
}

bool usp_cfi_find_fde(const struct cfi *cfi, uint64_t address, struct fde *fde)
{
    fde->cie.program.data = NULL;
    size_t count = cfi_index_count(cfi);
    if (!count) {
        for (size_t offset = 0; usp_cfi_next_fde(cfi, &offset, fde);)
            if (covers(fde, address))
                return true;
        return false;
    }

    int64_t wanted = (int64_t)(address - cfi->index_base);
    size_t found = 0;
    for (; count > 1; count -= count / 2) {
        if (index_entry(cfi, found + count / 2).function <= wanted) {
            __asm__ volatile(""); /* With a branch, the next load need not wait for this one. */
            found += count / 2;
        }
    }
    /* An empty function can share its address with a real one. */
    while (!usp_cfi_indexed_fde(cfi, found, fde)) {
        if (!found || index_entry(cfi, found - 1).function != index_entry(cfi, found).function)
            return false;
        found--;
    }
    return covers(fde, address);
}

static void sift_down(struct cfi_index_entry *heap, size_t count, size_t at)
{
    struct cfi_index_entry moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && heap[child + 1].function > heap[child].function)
            child++;
        if (heap[child].function <= moving.function)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* A heap sort, since glibc's qsort calls malloc. */
static void sort_index(struct cfi_index_entry *entries, size_t count)
{
    for (size_t i = count / 2; i-- > 0;)
        sift_down(entries, count, i);
    while (count-- > 1) {
        struct cfi_index_entry largest = entries[0];
        entries[0] = entries[count];
        entries[count] = largest;
        sift_down(entries, count, 0);
    }
}

size_t usp_cfi_make_index(struct cfi *cfi, struct cfi_index_entry *entries, size_t capacity)
{
    size_t count = 0;
    struct fde fde = {0};
    for (size_t offset = 0; usp_cfi_next_fde(cfi, &offset, &fde); count++) {
        int64_t function = (int64_t)(fde.start - cfi->address);
        if (function != (int32_t)function || fde.offset > INT32_MAX)
            return 0;
        if (count < capacity)
            entries[count] = (struct cfi_index_entry){(int32_t)function, (int32_t)fde.offset};
    }
    if (count <= capacity) {
        sort_index(entries, count);
        cfi->index = (struct bytes){(const uint8_t *)entries, count * sizeof *entries};
        cfi->index_base = cfi->address;
    }
    return count;
}
