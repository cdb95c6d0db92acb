/* Finds a logged module's file. With a build id, no file of another build is ever used. */
#include "cli/filter_modules.h"

#include "cli/cli.h"
#include "image/build_id.h"
#include "profile/text.h"

struct logged_module {
    char *path, *build_id;           /* as the log spells them */
    struct unspool_symbols *symbols; /* NULL if there is no file for it */
    bool said_problem;
};

struct filter_modules {
    const struct filter_options *options;
    GHashTable *opened; /* a set of struct logged_module */
};

static guint hash_module(const void *key)
{
    const struct logged_module *module = key;
    return g_str_hash(*module->build_id ? module->build_id : module->path);
}

static gboolean is_same_module(const void *left, const void *right)
{
    const struct logged_module *a = left, *b = right;
    return g_str_equal(a->build_id, b->build_id) && g_str_equal(a->path, b->path);
}

static void free_module(void *key)
{
    struct logged_module *module = key;
    unspool_symbols_close(module->symbols);
    g_free(module->path);
    g_free(module->build_id);
    g_free(module);
}

struct filter_modules *filter_modules_new(const struct filter_options *options)
{
    struct filter_modules *modules = g_new(struct filter_modules, 1);
    *modules = (struct filter_modules){
        options, g_hash_table_new_full(hash_module, is_same_module, free_module, NULL)};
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
    origin.root_fd = -1;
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
        .root_fd = options->root_fd,
        .debug_directories = options->debug_directories,
    };
    struct unspool_symbols *symbols = origin.build_id.size ? open_given(options, origin) : NULL;
    const char *why;
    if (!symbols && !(symbols = usp_symbols_open(&origin, &why)) && !g_str_equal(path, "[vdso]"))
        cli_say("%s: %s; give its folder with --debug-dir", path, why);
    return symbols;
}

int filter_modules_lookup(struct filter_modules *modules, struct logged_frame frame,
                          struct unspool_location chain[SYMBOLS_MAX_CHAIN])
{
    struct logged_module *module = g_hash_table_lookup(
        modules->opened,
        &(struct logged_module){.path = (char *)frame.path, .build_id = (char *)frame.build_id});
    if (!module) {
        module = g_new(struct logged_module, 1);
        *module = (struct logged_module){g_strdup(frame.path), g_strdup(frame.build_id),
                                         open_module(modules->options, frame), false};
        g_hash_table_add(modules->opened, module);
    }
    if (!module->symbols)
        return 0;
    int length = unspool_symbols_lookup(module->symbols, frame.address, chain, SYMBOLS_MAX_CHAIN);
    const char *problem = unspool_symbols_problem(module->symbols);
    if (problem && !module->said_problem) {
        cli_say("%s", problem);
        module->said_problem = true;
    }
    return MIN(length, SYMBOLS_MAX_CHAIN);
}
