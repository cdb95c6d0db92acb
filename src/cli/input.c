/* Loads, merges and filters a command's profiles. */
#include "cli/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "profile/combine.h"
#include "profile/format.h"

enum { OPTION_FOCUS = 0x1100, OPTION_IGNORE, OPTION_MEASURE };

static const struct argp_option options[] = {
    {"focus", OPTION_FOCUS, "REGEX", 0, "Keep only stacks with a function or process that matches",
     0},
    {"ignore", OPTION_IGNORE, "REGEX", 0, "Drop stacks with a function or process that matches", 0},
    {"measure", OPTION_MEASURE, "NAME", 0,
     "Show this measure of a profile that has several, such as alloc_space", 0},
    {0},
};

/* A repeated option adds an alternative. */
static void add_pattern(GRegex **regex, const char *pattern, struct argp_state *state)
{
    g_autoptr(GRegex) earlier = *regex;
    g_autofree char *all =
        earlier ? g_strjoin("|", g_regex_get_pattern(earlier), pattern, NULL) : g_strdup(pattern);
    g_autoptr(GError) error = NULL;
    *regex = g_regex_new(all, G_REGEX_OPTIMIZE, 0, &error);
    if (!*regex) {
        g_autofree char *message = g_str_to_ascii(error->message, "C");
        argp_error(state, "%s", message);
    }
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct inputs *inputs = state->input;
    switch (key) {
    case OPTION_FOCUS:
        add_pattern(&inputs->focus, argument, state);
        return 0;
    case OPTION_IGNORE:
        add_pattern(&inputs->ignore, argument, state);
        return 0;
    case OPTION_MEASURE:
        inputs->measure = argument;
        return 0;
    case ARGP_KEY_ARGS:
        inputs->paths = state->argv + state->next;
        inputs->count = state->argc - state->next;
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp inputs_argp = {.options = options, .parser = parse_option};

/* GLib would abort, and a file within our limits can still be too large for the user's. */
static void exit_if_out_of_memory(const char *domain, GLogLevelFlags level, const char *message,
                                  void *data)
{
    if (strstr(message, "failed to allocate")) {
        fputs("unspool: there is not enough memory for a profile this large\n", stderr);
        _exit(EXIT_FAILURE);
    }
    g_log_default_handler(domain, level, message, data);
}

struct profile *inputs_load(const struct inputs *inputs, size_t first, size_t count, GError **error)
{
    g_log_set_default_handler(exit_if_out_of_memory, NULL);
    struct profile_read_options read_options = {inputs->measure};
    if (count == 1 && !inputs->focus && !inputs->ignore)
        return profile_load(inputs->paths[first], &read_options, error);

    struct merger merger = {.filter = {inputs->focus, inputs->ignore}};
    bool ok = true;
    for (size_t i = first; ok && i < first + count; i++) {
        g_autoptr(Profile) profile = profile_load(inputs->paths[i], &read_options, error);
        ok = profile && merger_add(&merger, profile, error);
        if (profile && !ok)
            g_prefix_error(error, "cannot add %s: ", inputs->paths[i]);
    }
    g_autoptr(Profile) sum = merger_finish(&merger);
    return ok ? g_steal_pointer(&sum) : NULL;
}

void inputs_clear(struct inputs *inputs)
{
    g_clear_pointer(&inputs->focus, g_regex_unref);
    g_clear_pointer(&inputs->ignore, g_regex_unref);
}
