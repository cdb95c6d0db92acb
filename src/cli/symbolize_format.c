/* Formats answers. This runs for every frame of every address, so it keeps clear of printf. */
#include "cli/symbolize_format.h"

#include "profile/text.h"

#define APPEND(out, literal) buffer_append(&(out)->text, literal, sizeof(literal) - 1)

static inline void append_string(struct answers *out, const char *text)
{
    buffer_append(&out->text, text, strlen(text));
}

static inline void append_number(struct answers *out, uint64_t number, unsigned base,
                                 int least_digits)
{
    char digits[20], *first = digits + sizeof digits;
    for (; number || least_digits > 0; number /= base, least_digits--)
        *--first = "0123456789abcdef"[number % base];
    buffer_append(&out->text, first, digits + sizeof digits - first);
}

static bool is_plain(const char *text, size_t length)
{
    typedef signed char chunk __attribute__((vector_size(16)));
    chunk special = {0}, bytes;
    for (size_t at = 0; at < length; at += sizeof bytes) {
        if (length - at >= sizeof bytes) {
            memcpy(&bytes, text + at, sizeof bytes);
        } else if (length >= sizeof bytes) {
            memcpy(&bytes, text + length - sizeof bytes, sizeof bytes);
        } else {
            memset(&bytes, ' ', sizeof bytes);
            memcpy(&bytes, text, length);
        }
        special |= (bytes < ' ') | (bytes == '"') | (bytes == '\\');
    }
    uint64_t halves[2];
    memcpy(halves, &special, sizeof halves);
    return !(halves[0] | halves[1]);
}

/* Nearly every name is plain, and most come again and again. */
static const struct measured_name *measure(struct answers *out, const char *text)
{
    struct measured_name *name =
        &out->recent[(uintptr_t)text * 0x9e3779b97f4a7c15 >> (64 - ANSWER_RECENT_BITS)];
    if (name->text != text) {
        size_t length = strlen(text);
        *name =
            (struct measured_name){text, length, length <= UINT32_MAX && is_plain(text, length)};
    }
    return name;
}

/* A control character in a name could forge an answer, or drive the terminal. */
static void append_text(struct answers *out, const char *text)
{
    const struct measured_name *name = measure(out, text);
    if (name->is_plain) {
        buffer_append(&out->text, text, name->length);
        return;
    }
    for (; *text; text++)
        buffer_append(&out->text, g_ascii_iscntrl(*text) ? "?" : text, 1);
}

static void append_json_string(struct answers *out, const char *text)
{
    if (!text) {
        APPEND(out, "null");
        return;
    }
    if (measure(out, text)->is_plain) {
        APPEND(out, "\"");
        append_text(out, text);
        APPEND(out, "\"");
        return;
    }
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_autoptr(GString) quoted = g_string_new(NULL);
    text_append_json(quoted, valid);
    buffer_append(&out->text, quoted->str, quoted->len);
}

static const char *file_of(const struct answer_style *style,
                           const struct unspool_location *location)
{
    const char *slash = style->basenames && location->file ? strrchr(location->file, '/') : NULL;
    return slash ? slash + 1 : location->file;
}

static void append_json(struct answers *out, const struct answer_style *style, uint64_t address,
                        const struct unspool_location *chain, int length)
{
    APPEND(out, "{\"address\":\"0x");
    append_number(out, address, 16, 1);
    APPEND(out, "\",\"frames\":[");
    for (int i = 0; i < length; i++) {
        append_string(out, i ? ",{\"function\":" : "{\"function\":");
        append_json_string(out, chain[i].function);
        APPEND(out, ",\"linkage_name\":");
        append_json_string(out, chain[i].linkage_name);
        APPEND(out, ",\"file\":");
        append_json_string(out, file_of(style, &chain[i]));
        APPEND(out, ",\"line\":");
        append_number(out, chain[i].line, 10, 1);
        APPEND(out, ",\"column\":");
        append_number(out, chain[i].column, 10, 1);
        APPEND(out, ",\"discriminator\":");
        append_number(out, chain[i].discriminator, 10, 1);
        APPEND(out, "}");
    }
    APPEND(out, "]}\n");
}

static void append_location(struct answers *out, const struct answer_style *style,
                            const struct unspool_location *location)
{
    if (style->functions) {
        append_text(out, location->function ? location->function : "??");
        append_string(out, style->pretty ? " at " : "\n");
    }
    append_text(out, location->file ? file_of(style, location) : "??");
    APPEND(out, ":");
    if (location->line)
        append_number(out, location->line, 10, 1);
    else
        APPEND(out, "?");
    if (location->line && location->discriminator) {
        APPEND(out, " (discriminator ");
        append_number(out, location->discriminator, 10, 1);
        APPEND(out, ")");
    }
    APPEND(out, "\n");
}

void answer_append(struct answers *out, const struct answer_style *style, uint64_t address,
                   const struct unspool_location *chain, int length)
{
    if (style->json) {
        append_json(out, style, address, chain, length);
        return;
    }
    if (style->addresses) {
        APPEND(out, "0x");
        append_number(out, address, 16, 16);
        append_string(out, style->pretty ? ": " : "\n");
    }
    if (length == 0) {
        if (style->functions)
            append_string(out, style->pretty ? "?? " : "??\n");
        APPEND(out, "??:0\n");
    }
    for (int i = 0; i < length && (i == 0 || style->inlines); i++) {
        if (i && style->pretty)
            APPEND(out, " (inlined by) ");
        append_location(out, style, &chain[i]);
    }
}
