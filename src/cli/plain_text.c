/* Spells out the bytes that a terminal would act on, or that JSON can't hold. */
#include "cli/plain_text.h"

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

json_t *call_json(const struct unspool_location *call, bool inlined)
{
    return json_pack("{s:o, s:o, s:I, s:I, s:b}", "function", plain_json(call->function), "file",
                     plain_json(call->file), "line", (json_int_t)call->line, "column",
                     (json_int_t)call->column, "inlined", inlined);
}
