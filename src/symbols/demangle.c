/* Tries each scheme on a name, and remembers the result. */
#include "symbols/demangle.h"

#include <libdeflate.h>
#include <stdatomic.h>

#include "image/names.h"
#include "symbols/demangle/schemes.h"

/* Rust's older scheme is also valid C++, so Rust goes first. */
static demangle_fn *const schemes[] = {usp_demangle_rust,
                                       usp_demangle_coroutine,
                                       usp_demangle_cxx,
                                       usp_demangle_d,
                                       usp_demangle_ocaml,
                                       usp_demangle_java,
                                       NULL};
static demangle_fn *const ada_schemes[] = {usp_demangle_ada, NULL};

struct demangled {
    struct demangled *_Atomic children[4];
    const char *name;
    uint32_t hash;
    char text[]; /* empty if the name could not be demangled */
};

/* A quick test, which nearly every C name fails. */
static bool may_be_mangled(const char *name)
{
    return usp_name_is_mangled(name) || strncmp(name, "_GLOBAL_", 8) == 0 ||
           strncmp(name, "caml", 4) == 0 || (name[0] == 'L' && strchr(name, ';'));
}

static char *demangle_by(demangle_fn *const *scheme, const char *name)
{
    const char *suffix = strchrnul(name, '@'); /* "@plt", or a version */
    char *bare = strndup(name, suffix - name);
    struct buffer out = {0};
    bool done = false;
    for (; bare && *scheme && !done; scheme++) {
        out.size = 0;
        done = (*scheme)(bare, &out);
    }
    free(bare);
    buffer_append(&out, suffix, strlen(suffix) + 1);
    if (!done || out.failed)
        buffer_free(&out);
    return out.data;
}

char *usp_demangle(const char *name)
{
    return may_be_mangled(name) ? demangle_by(schemes, name) : NULL;
}

/* Whether the name would be mangled in Ada, and `file` is in Ada. */
static bool is_ada(const char *name, const char *file)
{
    const char *extension =
        file && (strstr(name, "__") || strncmp(name, "_ada_", 5) == 0) ? strrchr(file, '.') : NULL;
    return extension && (strcmp(extension, ".adb") == 0 || strcmp(extension, ".ads") == 0);
}

static struct demangled *new_entry(const char *name, uint32_t hash)
{
    char *text = demangle_by(may_be_mangled(name) ? schemes : ada_schemes, name);
    size_t size = text ? strlen(text) + 1 : 1;
    struct demangled *entry = malloc(sizeof *entry + size);
    if (entry) {
        *entry = (struct demangled){.name = name, .hash = hash};
        memcpy(entry->text, text ? text : "", size);
    }
    free(text);
    return entry;
}

const char *usp_demangler_get(struct demangler *demangler, const char *name, const char *file)
{
    if (!may_be_mangled(name) && !is_ada(name, file))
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
