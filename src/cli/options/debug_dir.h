/* --debug-dir. */
#pragma once

#include <argp.h>

/* An argp child with no input: it fills the index of target/debug/files.h. */
extern const struct argp debug_dir_argp;
