/* The page: the viewer, and the profile as a gzipped pprof file in base64.
 *
 * No name from the profile appears in the markup, so none can break out of it, and a page is read
 * back without loss.
 */
#include "profile/formats/codecs.h"
#include "profile/formats/embed.h"
#include "profile/formats/palette.h"
#include "profile/intake.h"

EMBED_TEXT(html_template, "page.html");

/* Pages of every version have this. */
static const char DATA_TAG[] = "<script type=\"application/octet-stream\" id=\"profile\">";

static const char PALETTE_TAG[] = "<script type=\"application/json\" id=\"palette\">";

/* Copies the template up to the end of `tag`, and returns the rest. */
static const char *append_through(GString *out, const char *template, const char *tag)
{
    const char *rest = strstr(template, tag) + strlen(tag);
    g_string_append_len(out, template, rest - template);
    return rest;
}

static void append_palette(GString *out)
{
    for (const struct colour *c = palette; c < palette + G_N_ELEMENTS(palette); c++)
        g_string_append_printf(out, "%c\"%s\":[\"%s\",%d,%d,%d]", c == palette ? '{' : ',', c->key,
                               c->meaning, c->hue, c->saturation, c->lightness);
    g_string_append_c(out, '}');
}

static void html_write(const struct profile *profile, struct sink *sink)
{
    GString *out = sink->text;
    g_autoptr(GString) plain = g_string_new(NULL);
    pprof_write_for_page(profile, plain);
    g_autoptr(GBytes) pprof = gzip_compress(plain->str, plain->len);
    g_autofree char *data = g_base64_encode(g_bytes_get_data(pprof, NULL), g_bytes_get_size(pprof));
    const char *rest = append_through(out, html_template, PALETTE_TAG);
    append_palette(out);
    rest = append_through(out, rest, DATA_TAG);
    g_string_append(out, data);
    g_string_append(out, rest);
}

bool html_recognize(struct bytes file)
{
    g_autofree char *start =
        g_strndup(file.size ? (const char *)file.data : "", MIN(file.size, 32));
    return strcasestr(start, "<!doctype html") != NULL;
}

GBytes *html_extract(struct bytes file, GError **error)
{
    const uint8_t *tag = memmem(file.data, file.size, DATA_TAG, strlen(DATA_TAG));
    if (!tag) {
        intake_refuse(error, "it is a web page with no profile from unspool in it");
        return NULL;
    }
    struct bytes rest = bytes_from(file, tag + strlen(DATA_TAG) - file.data);
    const uint8_t *end = rest.size ? memchr(rest.data, '<', rest.size) : NULL;
    size_t length = end ? end - rest.data : 0;
    g_autofree uint8_t *data = g_malloc(length + 3);
    int state = 0;
    guint saved = 0;
    size_t size = g_base64_decode_step((const char *)rest.data, length, data, &state, &saved);
    if (!gzip_recognize((struct bytes){data, size})) {
        intake_refuse(error, "the page is cut short or corrupt");
        return NULL;
    }
    return g_bytes_new_take(g_steal_pointer(&data), size);
}

const struct profile_format html_format = {"html", ".html", html_write, .shows_comparisons = true};
