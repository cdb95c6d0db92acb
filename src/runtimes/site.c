/* Turns a site's bytes into text. */
#include "runtimes/site.h"

#include "runtimes/runtime.h"

/* Stops at a NUL. What is not UTF-8 is taken for Latin-1, in which interpreters store the names
 * that fit. */
static void append_string(GString *text, struct bytes bytes)
{
    const char *next = (const char *)bytes.data, *valid_end;
    size_t left = bytes.size ? strnlen(next, bytes.size) : 0;
    while (left) {
        bool is_valid = g_utf8_validate_len(next, left, &valid_end);
        size_t taken = valid_end - next;
        g_string_append_len(text, next, (gssize)taken);
        if (!is_valid)
            g_string_append_unichar(text, (uint8_t)next[taken++]);
        next += taken;
        left -= taken;
    }
    g_string_append_c(text, '\0');
}

bool site_describe(uint64_t id, struct runtime_call *call)
{
    struct runtime_copy *copy = runtime_copy_find(id);
    struct runtime_site head;
    if (!copy || !bytes_copy(copy->bytes, 0, &head, offsetof(struct runtime_site, text)))
        return false;
    if (!copy->decoded) {
        struct bytes bytes = bytes_from(copy->bytes, offsetof(struct runtime_site, text));
        GString *text = g_string_sized_new(bytes.size + 2);
        append_string(text, bytes_slice(bytes, 0, head.function_size));
        append_string(text, bytes_from(bytes, head.function_size));
        copy->decoded = g_string_free(text, false);
    }
    const char *function = copy->decoded;
    *call = (struct runtime_call){
        .function = function, .file = function + strlen(function) + 1, .line = head.line};
    return *function;
}
