/* Demangling, by libiberty. */
#include "symbols/demangle.h"

#include <libdeflate.h>
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdatomic.h>

#include "image/names.h"
#include "symbols/buffer.h"

/* Back-references let a few hundred mangled bytes stand for terabytes. */
enum { MAX_DEMANGLED = 1 << 20 };

struct demangled {
    struct demangled *_Atomic children[4];
    const char *name;
    uint32_t hash;
    char text[]; /* empty if the name could not be demangled */
};

struct output {
    struct buffer text;
    jmp_buf too_long;
};

static void collect(const char *text, size_t length, void *context)
{
    struct output *out = context;
    if (out->text.size > MAX_DEMANGLED || out->text.failed)
        longjmp(out->too_long, 1);
    buffer_append(&out->text, text, length);
}

/* The callback forms work on the stack, so they can be left at any point and never exit. */
static bool demangle_bare(const char *name, struct output *out)
{
    if (setjmp(out->too_long))
        return false;
    /* Rust's older scheme is also valid C++, so Rust goes first. */
    if (rust_demangle_callback(name, DMGL_PARAMS | DMGL_ANSI, collect, out))
        return true;
    out->text.size = 0;
    return cplus_demangle_v3_callback(name, DMGL_PARAMS | DMGL_ANSI, collect, out);
}

char *usp_demangle(const char *name)
{
    if (!usp_name_is_mangled(name))
        return NULL;
    const char *suffix = strchrnul(name, '@'); /* "@plt", or a version */
    char *bare = strndup(name, suffix - name);
    struct output out = {0};
    bool done = bare && demangle_bare(bare, &out);
    free(bare);
    buffer_append(&out.text, suffix, strlen(suffix) + 1);
    if (!done || out.text.failed)
        buffer_free(&out.text);
    return out.text.data;
}

static struct demangled *new_entry(const char *name, uint32_t hash)
{
    char *text = usp_demangle(name);
    size_t size = text ? strlen(text) + 1 : 1;
    struct demangled *entry = malloc(sizeof *entry + size);
    if (entry) {
        *entry = (struct demangled){.name = name, .hash = hash};
        memcpy(entry->text, text ? text : "", size);
    }
    free(text);
    return entry;
}

const char *usp_demangler_get(struct demangler *demangler, const char *name)
{
    if (!usp_name_is_mangled(name))
        return name;
    uint32_t hash = libdeflate_crc32(0, name, strlen(name));
    struct demangled *_Atomic *link = &demangler->roots[hash >> (32 - DEMANGLER_ROOT_BITS)];
    for (uint32_t path = hash;; path >>= 2) {
        struct demangled *entry = *link;
        if (!entry) {
            struct demangled *added = new_entry(name, hash);
            if (!added)
                return name;
            if (atomic_compare_exchange_strong(link, &entry, added))
                entry = added;
            else
                free(added);
        }
        if (entry->hash == hash && (entry->name == name || strcmp(entry->name, name) == 0))
            return entry->text[0] ? entry->text : name;
        link = &entry->children[path & 3];
    }
}

static void free_entries(struct demangled *_Atomic *links, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct demangled *entry = links[i];
        if (entry)
            free_entries(entry->children, 4);
        free(entry);
    }
}

void usp_demangler_free(struct demangler *demangler)
{
    free_entries(demangler->roots, 1 << DEMANGLER_ROOT_BITS);
}
