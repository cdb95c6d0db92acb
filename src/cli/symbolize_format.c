/* Formats answers. This runs for every frame of every address, so it keeps clear of printf. */
#include "cli/symbolize_format.h"

#include "profile/text.h"

/* Room for all of a frame but its names. */
enum { PUNCTUATION_AND_NUMBERS = 160 };

/* Each put_ function writes at `at`, where there is room, and returns the end of what it wrote. */
static inline char *put_literal(char *at, const char *text)
{
    return mempcpy(at, text, strlen(text));
}

static inline char *put_number(char *at, uint64_t number, unsigned base, int least_digits)
{
    int digits = 1;
    for (uint64_t rest = number; (rest /= base);)
        digits++;
    char *end = at + MAX(digits, least_digits);
    for (char *digit = end; digit > at; number /= base)
        *--digit = "0123456789abcdef"[number % base];
    return end;
}

/* Makes room for `size` bytes of names and the rest of a frame. Returns where to put them. */
static inline char *begin(struct answers *out, size_t size)
{
    if (!buffer_reserve(&out->text, size + PUNCTUATION_AND_NUMBERS))
        g_error("out of memory");
    return (char *)out->text.data + out->text.size;
}

static inline void end(struct answers *out, const char *at)
{
    out->text.size = at - (char *)out->text.data;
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
        special |= (bytes < ' ') | (bytes == 0x7f) | (bytes == '"') | (bytes == '\\');
    }
    uint64_t halves[2];
    memcpy(halves, &special, sizeof halves);
    return !(halves[0] | halves[1]);
}

/* Nearly every name is plain, and most come again and again. */
static inline struct measured_name measure(struct answers *out, const char *text)
{
    struct measured_name *name =
        &out->recent[(uintptr_t)text * 0x9e3779b97f4a7c15 >> (64 - ANSWER_RECENT_BITS)];
    if (name->text != text) {
        size_t length = strnlen(text, UINT32_MAX);
        *name = (struct measured_name){text, length, is_plain(text, length)};
    }
    return *name;
}

/* A control character in a name could forge an answer, or drive the terminal. */
static inline char *put_name(char *at, struct measured_name name)
{
    memcpy(at, name.text, name.length);
    for (size_t i = 0; !name.is_plain && i < name.length; i++)
        if (g_ascii_iscntrl(at[i]))
            at[i] = '?';
    return at + name.length;
}

static inline void append_json_field(struct answers *out, const char *key, const char *text)
{
    struct measured_name name = measure(out, text ? text : "null");
    if (name.is_plain) {
        char *at = put_literal(begin(out, name.length), key);
        end(out,
            text ? put_literal(put_name(put_literal(at, "\""), name), "\"") : put_name(at, name));
        return;
    }
    g_autoptr(GString) field = g_string_new(key);
    text_append_json(field, text);
    end(out, mempcpy(begin(out, field->len), field->str, field->len));
}

static const char *file_of(const struct answer_style *style,
                           const struct unspool_location *location)
{
    return style->basenames && location->file ? text_basename(location->file) : location->file;
}

static void append_json(struct answers *out, const struct answer_style *style, uint64_t address,
                        const struct unspool_location *chain, int length)
{
    char *at = put_number(put_literal(begin(out, 0), "{\"address\":\"0x"), address, 16, 1);
    end(out, put_literal(at, "\",\"frames\":["));
    for (int i = 0; i < length; i++) {
        append_json_field(out, "{\"function\":", chain[i].function);
        append_json_field(out, ",\"linkage_name\":", chain[i].linkage_name);
        append_json_field(out, ",\"file\":", file_of(style, &chain[i]));
        at = put_number(put_literal(begin(out, 0), ",\"line\":"), chain[i].line, 10, 1);
        at = put_number(put_literal(at, ",\"column\":"), chain[i].column, 10, 1);
        at = put_number(put_literal(at, ",\"discriminator\":"), chain[i].discriminator, 10, 1);
        end(out, i + 1 < length ? put_literal(at, "},") : put_literal(at, "}"));
    }
    end(out, put_literal(begin(out, 0), "]}\n"));
}

static void append_location(struct answers *out, const struct answer_style *style,
                            const struct unspool_location *location, bool is_caller)
{
    struct measured_name function =
        measure(out, style->functions && location->function ? location->function : "??");
    struct measured_name file = measure(out, location->file ? file_of(style, location) : "??");
    char *at = begin(out, (size_t)function.length + file.length);
    if (is_caller && style->pretty)
        at = put_literal(at, " (inlined by) ");
    if (style->functions) {
        at = put_name(at, function);
        at = style->pretty ? put_literal(at, " at ") : put_literal(at, "\n");
    }
    at = put_literal(put_name(at, file), ":");
    at = location->line ? put_number(at, location->line, 10, 1) : put_literal(at, "?");
    if (location->line && location->discriminator) {
        at = put_number(put_literal(at, " (discriminator "), location->discriminator, 10, 1);
        at = put_literal(at, ")");
    }
    end(out, put_literal(at, "\n"));
}

void answer_append(struct answers *out, const struct answer_style *style, uint64_t address,
                   const struct unspool_location *chain, int length)
{
    if (style->json) {
        append_json(out, style, address, chain, length);
        return;
    }
    char *at = begin(out, 0);
    if (style->addresses) {
        at = put_number(put_literal(at, "0x"), address, 16, 16);
        at = put_literal(at, style->pretty ? ": " : "\n");
    }
    if (length == 0 && style->functions)
        at = put_literal(at, style->pretty ? "?? " : "??\n");
    end(out, length == 0 ? put_literal(at, "??:0\n") : at);
    for (int i = 0; i < length; i++)
        append_location(out, style, &chain[i], i > 0);
}
