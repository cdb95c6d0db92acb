/* Drops from a demangled C++ name what its author never wrote. Every change makes it shorter. */
#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include <unspool/symbols.h>

enum { MAX_NESTING = 256 };

struct span {
    const char *text;
    size_t size;
};

/* One level of template arguments, in the text written so far. */
struct list {
    char *name, *first, *second, *last; /* where the template's name and those arguments start */
};

static bool take(struct span *span, struct span prefix)
{
    if (span->size < prefix.size || memcmp(span->text, prefix.text, prefix.size) != 0)
        return false;
    *span = (struct span){span->text + prefix.size, span->size - prefix.size};
    return true;
}

static bool take_text(struct span *span, const char *prefix)
{
    return take(span, (struct span){prefix, strlen(prefix)});
}

/* Whether the last argument is what the standard library would derive from the first. */
static bool is_default(const struct list *list, const char *end)
{
    static const char *const templates[] = {"std::allocator<", "std::char_traits<",
                                            "std::less<",      "std::hash<",
                                            "std::equal_to<",  "std::default_delete<"};
    struct span first = {list->first, list->second - strlen(", ") - list->first};
    struct span last = {list->last, end - list->last},
                name = {list->name, list->first - list->name};
    if (!take_text(&name, "std::") || take_text(&name, "pair<") || take_text(&name, "tuple<") ||
        (list->last == list->second &&
         (take_text(&name, "map<") || take_text(&name, "unordered_map<"))))
        return false;
    struct span rest = last;
    if (take_text(&rest, "std::allocator<std::pair<") && take(&rest, first) &&
        take_text(&rest, " const, "))
        return true;
    for (size_t i = 0; i < sizeof templates / sizeof *templates; i++) {
        rest = last;
        if (take_text(&rest, templates[i]) && take(&rest, first) && take_text(&rest, ">") &&
            !rest.size)
            return true;
    }
    return false;
}

/* The start of the argument that ends at `end`, in a list that starts at `first`. */
static char *argument_before(char *first, char *end)
{
    int depth = 0;
    while (--end > first && (depth || *end != ','))
        depth += (*end == '>' || *end == ')') - (*end == '<' || *end == '(');
    return end > first ? end + strlen(", ") : first;
}

/* Returns the new end. std::basic_string<char> and its kin lose their template. */
static char *close_list(struct list list, char *end)
{
    end -= end > list.first && end[-1] == ' ';
    while (list.second && (list.last = argument_before(list.first, end)) >= list.second &&
           is_default(&list, end))
        end = list.last - strlen(", ");
    struct span name = {list.name, end - list.name};
    const size_t argument = strlen("<char");
    if (take_text(&name, "std::basic_") && (size_t)(end - list.first) + 1 == argument &&
        memcmp(list.first, "char", 4) == 0)
        return (char *)memmove(list.name + strlen("std::"), name.text, name.size - argument) +
               name.size - argument;
    *end = '>';
    return end + 1;
}

static bool is_name_part(char character)
{
    return isalnum((unsigned char)character) || character == '_' || character == ':';
}

static size_t length_to_drop(const char *name, const char *out, const char *in)
{
    static const char *const inline_names[] = {"__cxx11::", "__1::", "__ndk1::"};
    for (size_t i = 0; i < sizeof inline_names / sizeof *inline_names; i++)
        if (out - name >= 2 && out[-1] == ':' &&
            strncmp(in, inline_names[i], strlen(inline_names[i])) == 0)
            return strlen(inline_names[i]);
    return strncmp(in, "[abi:", 5) == 0 && strchr(in, ']') ? (size_t)(strchr(in, ']') + 1 - in) : 0;
}

char *unspool_simplify_name(char *name)
{
    struct list lists[MAX_NESTING];
    size_t depth = 0;
    char *out = name;
    for (const char *in = name; *in && depth < MAX_NESTING;) {
        size_t dropped = length_to_drop(name, out, in), kept = 1;
        if (strncmp(in, "operator", 8) == 0 && (out == name || !isalnum((unsigned char)out[-1])))
            kept = 8 + strspn(in + 8, "<>=-");
        if (dropped) {
            in += dropped;
            continue;
        }
        if (*in == '>' && depth && in[-1] != '-') {
            out = close_list(lists[--depth], out);
            in++;
            continue;
        }
        if (*in == '<') {
            char *start = out;
            while (start > name && is_name_part(start[-1]))
                start--;
            lists[depth++] = (struct list){.name = start, .first = out + 1};
        } else if (*in == ',' && in[1] == ' ' && depth && !lists[depth - 1].second) {
            lists[depth - 1].second = out + strlen(", ");
        }
        /* Past any real name's nesting, the rest stays as it is. */
        kept = depth == MAX_NESTING ? strlen(in) : kept;
        out = (char *)memmove(out, in, kept) + kept;
        in += kept;
    }
    *out = '\0';
    return name;
}
