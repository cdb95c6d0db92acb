/* Finds a logged module's file. With a build id, no file of another build is ever used. */
#include "cli/filter_modules.h"

#include "cli/cli.h"
#include "cli/plain_text.h"
#include "image/build_id.h"
#include "profile/text.h"

struct filter_modules {
    const struct filter_options *options;
    GHashTable *opened; /* "BUILD_ID PATH" to its symbols, or to NULL */
};

struct filter_modules *filter_modules_new(const struct filter_options *options)
{
    struct filter_modules *modules = g_new(struct filter_modules, 1);
    *modules = (struct filter_modules){
        options, g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                       (GDestroyNotify)unspool_symbols_close)};
    return modules;
}

void filter_modules_free(struct filter_modules *modules)
{
    g_hash_table_unref(modules->opened);
    g_free(modules);
}

static char *unescape(const char *text)
{
    GString *plain = g_string_new(NULL);
    for (; *text; text++) {
        if (text[0] == '\\' && text[1] == 'x' && g_ascii_isxdigit(text[2]) &&
            g_ascii_isxdigit(text[3])) {
            g_string_append_c(plain,
                              g_ascii_xdigit_value(text[2]) << 4 | g_ascii_xdigit_value(text[3]));
            text += 3;
        } else {
            g_string_append_c(plain, *text);
        }
    }
    return g_string_free(plain, false);
}

static struct unspool_symbols *open_if_build(struct symbols_origin origin, const char *path)
{
    struct bytes wanted = origin.build_id;
    origin.build_id = (struct bytes){0};
    origin.path = path;
    const char *why;
    struct unspool_symbols *symbols = usp_symbols_open(&origin, &why);
    if (symbols && !bytes_equal(usp_elf_build_id(usp_symbols_elf(symbols)), wanted))
        unspool_symbols_close(g_steal_pointer(&symbols));
    return symbols;
}

/* The binaries that the user named, and those with the module's name in the debug folders. */
static struct unspool_symbols *open_given(const struct filter_options *options,
                                          struct symbols_origin origin)
{
    struct unspool_symbols *symbols = NULL;
    for (const char *const *binary = options->binaries; !symbols && binary && *binary; binary++) {
        /* Through /proc/PID/exe, a debug file beside the program would be missed. */
        g_autofree char *target = g_file_read_link(*binary, NULL);
        symbols = target && target[0] == '/' ? open_if_build(origin, target) : NULL;
        symbols = symbols ? symbols : open_if_build(origin, *binary);
    }
    g_auto(GStrv) folders =
        g_strsplit(origin.debug_directories ? origin.debug_directories : "", ":", 0);
    for (char **folder = folders; !symbols && *folder; folder++) {
        g_autofree char *path = g_build_filename(*folder, text_basename(origin.path), NULL);
        g_autofree char *debug_file = g_strconcat(path, ".debug", NULL);
        if (**folder && !(symbols = open_if_build(origin, debug_file)))
            symbols = open_if_build(origin, path);
    }
    return symbols;
}

static struct unspool_symbols *open_module(const struct filter_options *options,
                                           struct logged_frame frame)
{
    uint8_t id[BUILD_ID_MAX];
    g_autofree char *path = unescape(frame.path);
    struct symbols_origin origin = {
        .fd = -1,
        .path = path,
        .build_id = usp_build_id_parse(frame.build_id, strlen(frame.build_id), id),
        .root_fd = -1,
        .debug_directories = options->debug_directories,
        .flags = options->flags,
    };
    struct unspool_symbols *symbols = origin.build_id.size ? open_given(options, origin) : NULL;
    const char *why;
    if (!symbols && !(symbols = usp_symbols_open(&origin, &why)) && !g_str_equal(path, "[vdso]")) {
        g_autofree char *shown = plain_text(path);
        cli_say("%s: %s; give its folder with --debug-dir", shown, why);
    }
    return symbols;
}

int filter_modules_lookup(struct filter_modules *modules, struct logged_frame frame,
                          struct unspool_location chain[SYMBOLS_MAX_CHAIN])
{
    g_autofree char *key = g_strconcat(frame.build_id, " ", frame.path, NULL);
    void *symbols;
    if (!g_hash_table_lookup_extended(modules->opened, key, NULL, &symbols)) {
        symbols = open_module(modules->options, frame);
        g_hash_table_insert(modules->opened, g_steal_pointer(&key), symbols);
    }
    int length =
        symbols ? unspool_symbols_lookup(symbols, frame.address, chain, SYMBOLS_MAX_CHAIN) : 0;
    return CLAMP(length, 0, SYMBOLS_MAX_CHAIN);
}
