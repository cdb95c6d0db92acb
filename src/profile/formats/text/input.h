/* What the readers of text share: lines, stray lines, and samples whose measures are not all known
 * until the end. */
#pragma once

#include "image/bytes.h"
#include "profile/intake.h"

/* No control character is among its first bytes, as pprof's tags and lengths would be. */
bool is_text(struct bytes file);

bool utf16_recognize(struct bytes file);
GBytes *utf16_to_utf8(struct bytes file, GError **error);

struct lines {
    const char *start, *end; /* the current line, with no white space at either end */
    size_t number, indent;
    const char *next, *file_end;
    char newline;
};

/* Stands before the first line. */
struct lines lines_of(struct bytes file);
/* Skips blank lines. */
bool lines_next(struct lines *lines);

const char *before_spaces(const char *start, const char *end);
bool remove_suffix(GString *name, const char *suffix);

struct text_input {
    struct profile *profile;
    struct lines lines;
    struct intake intake;
    size_t strays, first_stray;
    GArray *measures, *samples;
};

struct text_input text_input_open(struct bytes file);
void text_input_clear(struct text_input *input);
typedef struct text_input TextInput; /* for g_auto */
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TextInput, text_input_clear)

/* Counts the current line as one that is no part of the profile. */
void text_input_stray(struct text_input *input);

/* `frames` holds ids, leaf first. The measure's period is kept only if every sample agrees. */
bool text_input_add(struct text_input *input, struct profile_measure measure,
                    struct profile_sample sample, const GArray *frames, GError **error);

/* Names the current line in the error. Returns NULL. */
struct profile *text_input_fail(const struct text_input *input, GError **error);

/* Gives up the profile, with its samples and a note of any stray lines. */
struct profile *text_input_finish(struct text_input *input);

/* Sets a frame's function, module and kind from what perf and bpftrace print after an address:
 * "name+offset", and perhaps " (binary)". */
struct profile_frame text_frame(struct profile *profile, uint64_t address, const char *start,
                                const char *end);

/* Reads a word of hex digits with more after it, and moves `start` to the next word. */
bool take_address(const char **start, const char *end, uint64_t *address);
