/* Has the programs that we start load one of our libraries, through our own environment. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define OWN_PROGRAM "/proc/self/exe"

enum list_end { AT_FRONT, AT_BACK };

/* Its folders count from the command's: in the build folder, and below the installed libraries. */
struct preloaded {
    const char *name, *built_in, *installed_in;
    enum list_end end;
};

bool preloading_add(const struct preloaded *library, GError **error);

/* Why the loader won't preload into this program, as words that fit after "since". NULL if nothing
 * says so. */
const char *preloading_obstacle(const char *program);
