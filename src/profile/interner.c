/* The interner: entries packed into blocks, found through a hash set. */
#include "profile/interner.h"

#include <glib.h>
#include <string.h>
#include <xxhash.h>

enum { BLOCK_SIZE = 64 << 10 };

struct entry {
    const void *value;
    uint32_t size;
    uint32_t id;
    guint hash;
};

struct interner {
    GHashTable *set;    /* of entries */
    GPtrArray *entries; /* by id */
    GPtrArray *blocks;
    char *unused; /* the rest of the newest block */
    size_t unused_size;
};

static guint entry_hash(const void *entry)
{
    return ((const struct entry *)entry)->hash;
}

static gboolean entries_equal(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->size == b->size && memcmp(a->value, b->value, a->size) == 0;
}

struct interner *interner_new(void)
{
    struct interner *interner = g_new0(struct interner, 1);
    interner->set = g_hash_table_new(entry_hash, entries_equal);
    interner->entries = g_ptr_array_new();
    interner->blocks = g_ptr_array_new_with_free_func(g_free);
    return interner;
}

void interner_free(struct interner *interner)
{
    if (!interner)
        return;
    g_hash_table_unref(interner->set);
    g_ptr_array_unref(interner->entries);
    g_ptr_array_unref(interner->blocks);
    g_free(interner);
}

static void *allocate(struct interner *interner, size_t size)
{
    size = (size + 7) & ~(size_t)7;
    if (size > interner->unused_size) {
        interner->unused_size = MAX(size, BLOCK_SIZE);
        interner->unused = g_malloc(interner->unused_size);
        g_ptr_array_add(interner->blocks, interner->unused);
    }
    void *memory = interner->unused;
    interner->unused += size;
    interner->unused_size -= size;
    return memory;
}

uint32_t interner_add(struct interner *interner, const void *value, size_t size)
{
    struct entry wanted = {size ? value : "", size, interner->entries->len,
                           XXH3_64bits(value, size)};
    const struct entry *known = g_hash_table_lookup(interner->set, &wanted);
    if (known)
        return known->id;

    struct entry *entry = allocate(interner, sizeof *entry + size + 1);
    char *copy = (char *)(entry + 1);
    memcpy(copy, wanted.value, size);
    copy[size] = '\0';
    *entry = wanted;
    entry->value = copy;
    g_hash_table_add(interner->set, entry);
    g_ptr_array_add(interner->entries, entry);
    return entry->id;
}

uint32_t interner_count(const struct interner *interner)
{
    return interner->entries->len;
}

const void *interner_value(const struct interner *interner, uint32_t id)
{
    return (const struct entry *)interner->entries->pdata[id] + 1;
}

size_t interner_size(const struct interner *interner, uint32_t id)
{
    return ((const struct entry *)interner->entries->pdata[id])->size;
}
