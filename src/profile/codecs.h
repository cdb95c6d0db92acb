/* Each format's reader and writer, for format.c.
 *
 * A reader trusts nothing in its input, and returns NULL with an error that does not name the file.
 * A writer appends to `out` or `sink`, and cannot fail.
 */
#pragma once

#include "image/bytes.h"
#include "profile/format.h"

bool folded_recognize(struct bytes file);
struct profile *folded_read(struct bytes file, GError **error);
void folded_write(const struct profile *profile, struct sink *sink);

/* Shows `measure` if the file has it, and otherwise the file's default. */
struct profile *pprof_read(struct bytes file, const char *measure, GError **error);
void pprof_write(const struct profile *profile, struct sink *sink);
/* With each function's short name, and with the roots of deep stacks written once. */
void pprof_write_for_page(const struct profile *profile, GString *out);

bool html_recognize(struct bytes file);
/* The gzipped pprof file inside one of our pages. */
GBytes *html_extract(struct bytes file, GError **error);
void html_write(const struct profile *profile, GString *out);

void svg_write(const struct profile *profile, GString *out);
void firefox_write(const struct profile *profile, GString *out);
void chrome_write(const struct profile *profile, struct sink *sink);

/* The top functions or, for a comparison, what changed. `rows` is the most to list; 0 for all. */
void table_write(const struct profile *profile, size_t rows, GString *out);
void tree_write(const struct profile *profile, GString *out);

bool gzip_recognize(struct bytes file);
GBytes *gzip_expand(struct bytes file, GError **error);
GBytes *gzip_compress(const char *data, size_t data_size);
