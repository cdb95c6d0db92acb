/* Demangling, by libiberty. */
#include "symbols/demangle.h"

#include <libdeflate.h>
#include <libiberty/demangle.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "image/names.h"
#include "symbols/buffer.h"

struct demangled {
    UT_hash_handle hh;
    char text[]; /* empty if the name could not be demangled */
};

static void collect(const char *text, size_t length, void *out)
{
    buffer_append(out, text, length);
}

/* The callback forms allocate nothing themselves, so they never exit for lack of memory. */
static bool demangle_bare(const char *name, struct buffer *out)
{
    /* Rust's older scheme is also valid C++, so Rust goes first. */
    if (rust_demangle_callback(name, DMGL_PARAMS | DMGL_ANSI, collect, out))
        return true;
    out->size = 0;
    return cplus_demangle_v3_callback(name, DMGL_PARAMS | DMGL_ANSI, collect, out);
}

char *usp_demangle(const char *name)
{
    if (!usp_name_is_mangled(name))
        return NULL;
    const char *suffix = strchrnul(name, '@'); /* "@plt", or a version */
    char *bare = strndup(name, suffix - name);
    struct buffer out = {0};
    bool done = bare && demangle_bare(bare, &out);
    free(bare);
    buffer_append(&out, suffix, strlen(suffix) + 1);
    if (!done || out.failed)
        buffer_free(&out);
    return out.data;
}

static struct demangled *new_entry(const char *name)
{
    char *text = usp_demangle(name);
    size_t size = text ? strlen(text) + 1 : 1;
    struct demangled *entry = malloc(sizeof *entry + size);
    if (entry)
        memcpy(entry->text, text ? text : "", size);
    free(text);
    return entry;
}

const char *usp_demangler_get(struct demangler *demangler, const char *name)
{
    if (!usp_name_is_mangled(name))
        return name;
    size_t length = strlen(name);
    unsigned hash = libdeflate_crc32(0, name, length);
    struct demangled *entry;
    pthread_mutex_lock(&demangler->lock);
    HASH_FIND_BYHASHVALUE(hh, demangler->known, name, length, hash, entry);
    pthread_mutex_unlock(&demangler->lock);

    /* Two threads may both add a name. That wastes less than demangling under the lock would. */
    if (!entry && (entry = new_entry(name))) {
        pthread_mutex_lock(&demangler->lock);
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, demangler->known, name, length, hash, entry);
        if (!entry->hh.tbl) {
            free(entry);
            entry = NULL;
        }
        pthread_mutex_unlock(&demangler->lock);
    }
    return entry && entry->text[0] ? entry->text : name;
}

void usp_demangler_free(struct demangler *demangler)
{
    struct demangled *entry = demangler->known;
    HASH_CLEAR(hh, demangler->known);
    while (entry) {
        struct demangled *next = entry->hh.next;
        free(entry);
        entry = next;
    }
}
