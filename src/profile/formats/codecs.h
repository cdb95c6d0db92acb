/* What one format uses of another: a page holds a pprof file, which is gzipped. */
#pragma once

#include "profile/format.h"

/* Shows `measure` if the file has it, and otherwise the file's default. */
struct profile *pprof_read(struct bytes file, const char *measure, GError **error);
/* With each function's short name, and with the roots of deep stacks written once. */
void pprof_write_for_page(const struct profile *profile, GString *out);

bool html_recognize(struct bytes file);
/* The gzipped pprof file inside one of our pages. */
GBytes *html_extract(struct bytes file, GError **error);

bool gzip_recognize(struct bytes file);
GBytes *gzip_expand(struct bytes file, GError **error);
GBytes *gzip_compress(const char *data, size_t data_size);
