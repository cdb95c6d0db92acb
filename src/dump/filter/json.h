/* Names the frames of a crash report or a dump in JSON. */
#pragma once

#include "dump/filter/modules.h"

/* Writes the line with its frames named. False, with nothing written, if it holds neither. */
bool filter_json(struct filter_modules *modules, const char *line, size_t size, FILE *out);

/* The same for a crash report whose spacing or order of keys was changed. It may span lines. */
bool filter_json_reformatted(struct filter_modules *modules, const char *text, size_t size,
                             FILE *out);
