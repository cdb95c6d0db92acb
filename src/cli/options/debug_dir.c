/* Indexes each folder as it is named, so that a wrong one is refused before any work is done. */
#include "cli/options/debug_dir.h"

#include "target/debug/files.h"

enum { OPTION_DEBUG_DIR = 0x11c0 };

static const struct argp_option options[] = {
    {"debug-dir", OPTION_DEBUG_DIR, "DIR", 0,
     "Name frames with the debug files below this folder; may be repeated", 0},
    {0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    if (key != OPTION_DEBUG_DIR)
        return ARGP_ERR_UNKNOWN;
    g_autoptr(GError) error = NULL;
    if (!debug_files_add(argument, &error))
        argp_error(state, "%s", error->message);
    return 0;
}

const struct argp debug_dir_argp = {.options = options, .parser = parse_option};
