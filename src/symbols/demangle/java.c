/* Java: "Ljava/lang/String;indexOf([CI)I" is "java.lang.String.indexOf(char[], int)". The grammar
 * is that of descriptors, in section 4.3 of the Java Virtual Machine Specification. */
#include "symbols/demangle/schemes.h"

static const char *const primitives[] = {
    ['B'] = "byte", ['C'] = "char",  ['D'] = "double", ['F'] = "float",  ['I'] = "int",
    ['J'] = "long", ['S'] = "short", ['V'] = "void",   ['Z'] = "boolean"};

/* Returns what follows the type, or NULL if `text` starts with none. */
static const char *append_type(const char *text, struct buffer *out)
{
    size_t dimensions = strspn(text, "[");
    text += dimensions;
    if (*text == 'L') {
        const char *end = text + strcspn(text, "; (");
        if (*end != ';')
            return NULL;
        while (++text < end)
            buffer_append(out, *text == '/' ? "." : text, 1);
    } else if (*text >= 'A' && *text <= 'Z' && primitives[(int)*text]) {
        append_string(out, primitives[(int)*text]);
    } else {
        return NULL;
    }
    while (dimensions--)
        append_string(out, "[]");
    return text + 1;
}

bool usp_demangle_java(const char *name, struct buffer *out)
{
    const char *method = name[0] == 'L' ? append_type(name, out) : NULL;
    const char *parameters = method ? strchr(method, '(') : NULL;
    if (!parameters)
        return false;
    parameters++;
    append_string(out, ".");
    buffer_append(out, method, parameters - method);
    const char *next = parameters;
    while (next && *next != ')') {
        append_string(out, next == parameters ? "" : ", ");
        next = append_type(next, out);
    }
    append_string(out, ")");
    /* The return type is checked, and left out as it is for C++. */
    size_t size = out->size;
    next = next ? append_type(next + 1, out) : NULL;
    out->size = size;
    return next && !*next;
}
