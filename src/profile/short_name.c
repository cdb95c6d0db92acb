/* Shortens a name in one pass, by its brackets: it may come from any language, or from none.
 *
 * A bracket that starts a name or follows a space or a dot is part of the name, as in "<module>"
 * and "http.(*conn).serve". If the brackets do not balance, nothing is dropped.
 */
#include "profile/short_name.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

enum { LONG_NAME = 32 };

struct shortener {
    GString *out;
    size_t last_word;  /* where the last word outside brackets starts in `out` */
    size_t start;      /* that word, once parameters have followed it: the return type ends here */
    int kept_brackets; /* open ones that were copied */
    int self_types;    /* open ones of Rust's "<Type as Trait>::method", which were not */
    bool has_operator; /* its name may hold a space */
};

/* The length of whichever of the words starts the text, or 0. */
static size_t starts_with(const char *text, const char *const *words)
{
    for (; *words; words++)
        if (**words == *text && strncmp(text, *words, strlen(*words)) == 0)
            return strlen(*words);
    return 0;
}

#define STARTS_WITH(text, ...) starts_with(text, (const char *const[]){__VA_ARGS__, NULL})

/* The length of a token whose brackets open and close nothing, or 0. */
static size_t false_brackets(const char *text)
{
    size_t word = STARTS_WITH(text, "operator");
    if (!word)
        return STARTS_WITH(text, "->");
    return word + STARTS_WITH(text + word, "()", "<=>", "<<", ">>", "<", ">", "->");
}

/* What follows the bracket that closes the one before `text`, or NULL. */
static const char *after_group(const char *text)
{
    for (int depth = 1; depth > 0;) {
        if (!*text)
            return NULL;
        size_t size = false_brackets(text);
        if (!size)
            depth += (*text == '<' || *text == '(') - (*text == '>' || *text == ')');
        text += MAX(size, 1);
    }
    return text;
}

static const char *after_parameters(struct shortener *name, const char *text)
{
    if (!name->start)
        name->start = name->last_word;
    text = after_group(text + 1);
    for (size_t size; text && (size = STARTS_WITH(text, " const", " volatile", " &&", " &"));)
        text += size;
    return text;
}

static bool opens_arguments(const struct shortener *name, const char *text)
{
    if ((*text != '<' && *text != '(') || name->out->len == 0)
        return false;
    char before = name->out->str[name->out->len - 1];
    if (before == ':')
        return *text == '<' && !g_str_has_prefix(text, "<impl ");
    return name->has_operator || !strchr(" .<(", before);
}

/* Copies or drops what starts the text. Returns the rest, or NULL if a bracket is never closed. */
static const char *take(struct shortener *name, const char *text)
{
    size_t size = STARTS_WITH(text, "(anonymous namespace)::");
    if (size)
        return text + size;
    if (STARTS_WITH(text, "[abi:", " [clone "))
        return (text = strchr(text, ']')) ? text + 1 : NULL;
    if ((size = false_brackets(text))) {
        name->has_operator |= *text == 'o' && !g_ascii_isalnum(text[size]) && text[size] != '_';
        g_string_append_len(name->out, text, size);
        return text + size;
    }
    if (opens_arguments(name, text)) {
        /* D's template arguments are "!(...)". */
        if (*text == '(' && (name->has_operator || text[-1] != '!'))
            return after_parameters(name, text);
        g_string_append(name->out, *text == '(' ? "(…)" : "<…>");
        return after_group(text + 1);
    }
    if (name->self_types && !name->kept_brackets && STARTS_WITH(text, ">", " as ")) {
        name->self_types--;
        return after_group(text);
    }
    name->kept_brackets += (*text == '<' || *text == '(') - (*text == '>' || *text == ')');
    g_string_append_c(name->out, *text);
    if (*text == ' ' && !name->kept_brackets && !name->has_operator)
        name->last_word = name->out->len;
    return text + 1;
}

char *short_name(const char *name)
{
    if (strlen(name) <= LONG_NAME)
        return g_strdup(name);
    g_autoptr(GString) out = g_string_new(NULL);
    struct shortener shortener = {.out = out,
                                  .self_types = strstr(name, ">::") ? strspn(name, "<") : 0};
    const char *rest = name + shortener.self_types;
    while (rest && *rest)
        rest = take(&shortener, rest);
    bool is_sound =
        rest && !shortener.kept_brackets && !shortener.self_types && shortener.start < out->len;
    return g_strdup(is_sound ? out->str + shortener.start : name);
}
