/* What the subcommands share: how one is declared, and how it speaks to the user. */
#pragma once

#include <argp.h>
#include <glib.h>
#include <stdbool.h>

enum { EXIT_USAGE = 2 };

struct command {
    const char *name;
    const char *summary; /* one line for `unspool --help` */
    const char *alias;   /* a program name that also runs it, through a link; may be NULL */
    /* It holds samples that dying of SIGPIPE would lose, so a write fails with EPIPE instead. */
    bool survives_sigpipe;
    /* argv[0] is "unspool NAME", for argp's messages. Returns the exit status. */
    int (*run)(int argc, char **argv);
};

/* Declares this file's subcommand, from the fields of a struct command. */
#define COMMAND(...)                                          \
    static const struct command this_command = {__VA_ARGS__}; \
    static const struct command *const this_command_entry     \
        __attribute__((used, section("unspool_commands"))) = &this_command

/* Prints "unspool: MESSAGE" as one line on stderr. It may quote any bytes: they stay text. */
void cli_say(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Says the error's message. Returns EXIT_FAILURE. */
int cli_fail(const GError *error);
