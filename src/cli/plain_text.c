/* Spells out the bytes that a terminal would act on, or that JSON can't hold. */
#include "cli/plain_text.h"

#include <glib.h>

char *plain_text(const char *text)
{
    GString *plain = g_string_new(NULL);
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        if (g_unichar_validate(character) && !g_unichar_iscntrl(character)) {
            g_string_append_unichar(plain, character);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(plain, "\\x%02x", (unsigned char)*text++);
        }
    }
    return g_string_free(plain, FALSE);
}

void plain_print(FILE *out, const char *text)
{
    g_autofree char *plain = plain_text(text);
    fputs(plain, out);
}

json_t *plain_json(const char *text)
{
    g_autofree char *plain = text ? plain_text(text) : NULL;
    return plain ? json_string(plain) : json_null();
}
