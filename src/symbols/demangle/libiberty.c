/* The schemes that libiberty knows, with a bound on what a hostile name can cost. */
#include <ctype.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

#include "symbols/demangle/schemes.h"

/* Back-references let a few hundred mangled bytes stand for terabytes. */
enum { MAX_DEMANGLED = 1 << 20, MAX_D_NAME = 4096, MAX_D_EXPANSION = 1 << 26 };
enum { STYLE = DMGL_PARAMS | DMGL_ANSI };

struct output {
    struct buffer *text;
    jmp_buf too_long;
};

static void collect(const char *text, size_t length, void *context)
{
    struct output *out = context;
    if (out->text->size > MAX_DEMANGLED || out->text->failed)
        longjmp(out->too_long, 1);
    buffer_append(out->text, text, length);
}

/* The callback forms work on the stack, so they can be left at any point and never exit. */
static bool call_back(__typeof__(rust_demangle_callback) *demangle, const char *name,
                      struct buffer *text)
{
    struct output out = {.text = text};
    if (setjmp(out.too_long))
        return false;
    return demangle(name, STYLE, collect, &out);
}

bool usp_demangle_rust(const char *name, struct buffer *out)
{
    return call_back(rust_demangle_callback, name, out);
}

bool usp_demangle_cxx(const char *name, struct buffer *out)
{
    return call_back(cplus_demangle_v3_callback, name, out);
}

/* gcc splits a coroutine into parts whose one parameter is its frame. The frame's type is named
 * "MANGLED.Frame", after the coroutine, so that is the name to show. */
bool usp_demangle_coroutine(const char *name, struct buffer *out)
{
    static const char mark[] = ".Frame";
    const char *frame = strstr(name, mark);
    const char *part = frame ? strchr(frame + 1, '.') : NULL;
    for (const char *digits = name; part && digits < frame; digits++) {
        char *inner;
        if (!isdigit((unsigned char)*digits) ||
            strtoul(digits, &inner, 10) != (size_t)(frame - inner) + strlen(mark))
            continue;
        struct buffer joined = {0};
        buffer_append(&joined, inner, frame - inner);
        buffer_append(&joined, part, strlen(part) + 1);
        bool done = !joined.failed && usp_demangle_cxx(joined.data, out);
        buffer_free(&joined);
        return done;
    }
    return false;
}

/* D's demangler has no callback form, so bound its output first. A back-reference is 'Q' and a
 * distance in base 26. One to a type stands for at most all that lies between there and itself. */
static bool is_small_d_name(const char *name)
{
    size_t length = strlen(name);
    uint32_t size_up_to[MAX_D_NAME + 1] = {0};
    for (size_t at = 0; at < length; at++) {
        if (at == MAX_D_NAME || size_up_to[at] > MAX_D_EXPANSION)
            return false;
        size_up_to[at + 1] = size_up_to[at] + 1;
        if (name[at] != 'Q')
            continue;
        size_t distance = 0;
        const char *digit = name + at + 1;
        for (; *digit >= 'A' && *digit <= 'Z' && distance <= at; digit++)
            distance = distance * 26 + *digit - 'A';
        distance = distance * 26 + *digit - 'a';
        if (*digit >= 'a' && *digit <= 'z' && distance <= at &&
            !isdigit((unsigned char)name[at - distance]))
            size_up_to[at + 1] += size_up_to[at] - size_up_to[at - distance];
    }
    return true;
}

static bool take(char *text, struct buffer *out)
{
    if (!text)
        return false;
    append_string(out, text);
    free(text);
    return true;
}

bool usp_demangle_d(const char *name, struct buffer *out)
{
    return name[0] == '_' && name[1] == 'D' && is_small_d_name(name) &&
           take(dlang_demangle(name, STYLE), out);
}

bool usp_demangle_ada(const char *name, struct buffer *out)
{
    /* A name that libiberty can't read comes back in angle brackets. */
    if (!take(ada_demangle(name, STYLE), out) || !out->size || *(char *)out->data == '<')
        return false;
    /* It drops the number that tells overloads apart. */
    const char *last = strrchr(name, '_');
    if (last && last > name && last[-1] == '_' && isdigit((unsigned char)last[1])) {
        append_string(out, "#");
        append_string(out, last + 1);
    }
    return true;
}
