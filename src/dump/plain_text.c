/* Spells out the bytes that a terminal would act on, or that JSON can't hold. */
#include "dump/plain_text.h"

#include "profile/text.h"

char *plain_text(const char *text)
{
    GString *plain = g_string_new(NULL);
    text_append_printable(plain, text);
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
