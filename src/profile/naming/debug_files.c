/* Indexes folders by build id. A file's name means nothing, and of several files from one build the
 * one that says most is used. Links are followed, and a cycle of them is walked once. */
#include "profile/naming/debug_files.h"

#include <errno.h>
#include <fts.h>

#include "image/build_id.h"
#include "symbols/file.h"
#include "symbols/section.h"

/* From the best to the worst. */
static const char *const NAMING_SECTIONS[] = {".debug_info", ".symtab"};

struct debug_files {
    GHashTable *paths[G_N_ELEMENTS(NAMING_SECTIONS)]; /* of files with that section, by build id */
    GString *folders;                                 /* separated by colons */
};

struct debug_files *debug_files_new(void)
{
    struct debug_files *files = g_new(struct debug_files, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(files->paths); i++)
        files->paths[i] = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    files->folders = g_string_new(NULL);
    return files;
}

void debug_files_free(struct debug_files *files)
{
    for (size_t i = 0; i < G_N_ELEMENTS(files->paths); i++)
        g_hash_table_unref(files->paths[i]);
    g_string_free(files->folders, true);
    g_free(files);
}

static void add_file(struct debug_files *files, const char *path)
{
    struct elf_file file = {0};
    char id[BUILD_ID_TEXT_SIZE];
    if (!usp_file_open(&file, -1, path) && usp_build_id_format(usp_elf_build_id(&file.elf), id)) {
        Elf64_Shdr header;
        for (size_t i = 0; i < G_N_ELEMENTS(files->paths); i++)
            if (usp_section_find(&file.elf, NAMING_SECTIONS[i], &header) &&
                !g_hash_table_contains(files->paths[i], id))
                g_hash_table_insert(files->paths[i], g_strdup(id), g_strdup(path));
    }
    usp_file_close(&file);
}

bool debug_files_add(struct debug_files *files, const char *folder, GError **error)
{
    g_autoptr(GDir) readable = g_dir_open(folder, 0, NULL);
    FTS *walk = readable ? fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, NULL) : NULL;
    if (!walk) {
        int code = errno;
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(code), "cannot search %s: %s",
                    folder, g_strerror(code));
        return false;
    }
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F)
            add_file(files, entry->fts_path);
    fts_close(walk);
    g_string_append_printf(files->folders, "%s:", folder);
    return true;
}

struct unspool_symbols *debug_files_open(const struct debug_files *files, const char *build_id)
{
    struct unspool_symbols *symbols = NULL;
    for (size_t i = 0; !symbols && i < G_N_ELEMENTS(files->paths); i++) {
        struct symbols_origin origin = {.fd = -1,
                                        .path = g_hash_table_lookup(files->paths[i], build_id),
                                        .root_fd = -1,
                                        .debug_directories = files->folders->str,
                                        .flags = UNSPOOL_SYMBOLS_NO_NETWORK};
        const char *why;
        symbols = origin.path ? usp_symbols_open(&origin, &why) : NULL;
    }
    return symbols;
}
