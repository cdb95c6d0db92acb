/* Where debug files are kept, and how each proves that it belongs. */
#include "symbols/search.h"

#include <errno.h>
#include <libdeflate.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "image/build_id.h"

#define SYSTEM_DIRECTORY "/usr/lib/debug"

/* One hunt for a file. A near miss is worth a message only if nothing better turns up. */
struct hunt {
    const struct search *search;
    struct bytes id;
    uint32_t checksum; /* used when there is no id */
    struct elf_file *found;
    struct problem near_miss;
};

static struct bytes section_named(const struct elf *elf, const char *name)
{
    Elf64_Shdr header;
    return usp_elf_find_section(elf, name, &header) ? usp_elf_section_bytes(elf, &header)
                                                    : (struct bytes){0};
}

/* A section that starts with a file name. Returns the name, or NULL, and leaves what follows. */
static const char *read_link(struct bytes section, struct bytes *rest)
{
    const char *name = bytes_string(section, 0);
    *rest = name ? bytes_from(section, strlen(name) + 1) : (struct bytes){0};
    return name;
}

/* DWARF 5's .debug_sup, which both ends of the link hold, with the same id. */
static const char *read_debug_sup(const struct elf *elf, struct bytes *id)
{
    const char *name = read_link(bytes_from(section_named(elf, ".debug_sup"), 3), id);
    struct reader reader = reader_over(*id);
    *id = read_bytes(&reader, read_uleb128(&reader));
    return name;
}

static bool belongs(const struct hunt *hunt, const struct elf *elf)
{
    if (!hunt->id.size)
        return libdeflate_crc32(0, elf->file.data, elf->file.size) == hunt->checksum;
    struct bytes id = usp_elf_build_id(elf);
    if (!id.size)
        read_debug_sup(elf, &id);
    return bytes_equal(id, hunt->id);
}

__attribute__((format(printf, 3, 4))) static bool try_path(struct hunt *hunt, int root_fd,
                                                           const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    size_t length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    if (length >= sizeof path)
        return false;

    const char *why = usp_file_open(hunt->found, root_fd, path);
    if (why && errno != ENOEXEC)
        return false;
    if (!why && !hunt->found->elf.sections.size)
        why = "it is cut short";
    if (!why && !belongs(hunt, &hunt->found->elf))
        why = "it is from another build";
    if (why) {
        usp_problem(&hunt->near_miss, path, "ignoring this debug file: %s", why);
        usp_file_close(hunt->found);
    }
    return !why;
}

/* Tries FOLDER/`relative` under the user's directories, the binary's system one, and ours. */
static bool try_directories(struct hunt *hunt, const char *relative)
{
    for (const char *next = hunt->search->directories; next && *next;) {
        int length = (int)strcspn(next, ":");
        if (length && try_path(hunt, -1, "%.*s/%s", length, next, relative))
            return true;
        next += length + (next[length] == ':');
    }
    int root_fd = hunt->search->root_fd;
    return try_path(hunt, root_fd, SYSTEM_DIRECTORY "/%s", relative) ||
           (root_fd >= 0 && try_path(hunt, -1, SYSTEM_DIRECTORY "/%s", relative));
}

static bool try_build_id(struct hunt *hunt)
{
    char hex[BUILD_ID_TEXT_SIZE], relative[sizeof hex + 32];
    if (usp_build_id_format(hunt->id, hex) < 4)
        return false;
    snprintf(relative, sizeof relative, ".build-id/%.2s/%s.debug", hex, hex + 2);
    return try_directories(hunt, relative);
}

static bool try_network(struct hunt *hunt)
{
    const struct search *search = hunt->search;
    if (!hunt->id.size)
        return false;
    struct download_watch own = {0};
    char *path = search->use_network
                     ? usp_debuginfod_fetch(hunt->id, search->watch ? search->watch : &own)
                     : usp_debuginfod_downloaded(hunt->id);
    if (own.gave_up)
        usp_problem(&hunt->near_miss, "DEBUGINFOD_URLS", "a server was silent");
    bool found = path && try_path(hunt, -1, "%s", path);
    free(path);
    return found;
}

/* The folder that really holds `path`, with its final slash. */
static void folder_of(const struct search *search, const char *path, char folder[PATH_MAX])
{
    if (search->root_fd >= 0 || !realpath(path, folder))
        snprintf(folder, PATH_MAX, "%s", path);
    char *slash = strrchr(folder, '/');
    *(slash ? slash + 1 : folder) = '\0';
}

static bool try_debug_link(struct hunt *hunt, const struct elf_file *binary)
{
    struct bytes link = section_named(&binary->elf, ".gnu_debuglink"), rest;
    const char *name = read_link(link, &rest);
    if (!name || !bytes_copy(rest, rest.size - 4, &hunt->checksum, 4))
        return false;
    char folder[PATH_MAX], mirrored[2 * PATH_MAX];
    folder_of(hunt->search, binary->path, folder);
    snprintf(mirrored, sizeof mirrored, "%s%s", folder + (folder[0] == '/'), name);
    int root_fd = hunt->search->root_fd;
    /* The link may bear the binary's own name, and the binary has the right id too. */
    return (strcmp(name, basename(binary->path)) &&
            try_path(hunt, root_fd, "%s%s", folder, name)) ||
           try_path(hunt, root_fd, "%s.debug/%s", folder, name) ||
           try_directories(hunt, mirrored) || try_directories(hunt, name);
}

static bool end_hunt(struct hunt *hunt, const char *owner, bool found)
{
    if (!found && hunt->near_miss.message)
        usp_problem(hunt->search->problem, owner, "%s", hunt->near_miss.message);
    free(hunt->near_miss.message);
    return found;
}

bool usp_search_by_build_id(const struct search *search, struct bytes id, struct elf_file *found)
{
    struct hunt hunt = {.search = search, .id = id, .found = found};
    return end_hunt(&hunt, "by build id", try_build_id(&hunt) || try_network(&hunt));
}

bool usp_search_debug_file(const struct search *search, const struct elf_file *binary,
                           struct elf_file *found)
{
    struct hunt hunt = {.search = search, .id = usp_elf_build_id(&binary->elf), .found = found};
    return end_hunt(&hunt, binary->path,
                    try_build_id(&hunt) || try_debug_link(&hunt, binary) ||
                        (search->debug_file && try_path(&hunt, -1, "%s", search->debug_file)) ||
                        try_network(&hunt));
}

bool usp_search_supplement(const struct search *search, const struct elf_file *file,
                           struct elf_file *found)
{
    struct hunt hunt = {.search = search, .found = found};
    const char *name = read_link(section_named(&file->elf, ".gnu_debugaltlink"), &hunt.id);
    if (!name)
        name = read_debug_sup(&file->elf, &hunt.id);
    if (!name || !hunt.id.size)
        return false;

    char folder[PATH_MAX] = "";
    if (name[0] != '/')
        folder_of(search, file->path, folder);
    const char *in_system = strstr(name, "/.dwz/");
    if (end_hunt(&hunt, file->path,
                 try_path(&hunt, search->root_fd, "%s%s", folder, name) || try_build_id(&hunt) ||
                     (in_system && try_directories(&hunt, in_system + 1)) || try_network(&hunt)))
        return true;
    usp_problem(search->problem, file->path, "some names are in %s, which is missing", name);
    return false;
}

bool usp_search_beside(const struct search *search, const char *path, const char *name,
                       struct elf_file *found)
{
    char folder[PATH_MAX] = "", joined[PATH_MAX];
    if (name[0] != '/')
        folder_of(search, path, folder);
    return (size_t)snprintf(joined, sizeof joined, "%s%s", folder, name) < sizeof joined &&
           !usp_file_open(found, search->root_fd, joined);
}
