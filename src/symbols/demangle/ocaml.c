/* OCaml: "caml", then the module path and the name, joined by "__" or, since 5.1, by a dot. A
 * character that an assembler would refuse is '$' and two hex digits. */
#include <ctype.h>

#include "symbols/demangle/schemes.h"

bool usp_demangle_ocaml(const char *name, struct buffer *out)
{
    if (strncmp(name, "caml", 4) != 0 || name[4] < 'A' || name[4] > 'Z' ||
        !(strstr(name, "__") || strchr(name, '.')))
        return false;
    for (const char *next = name + 4; *next; next++) {
        char plain = *next;
        if (next[0] == '_' && next[1] == '_') {
            plain = '.';
            next++;
        } else if (next[0] == '$' && isxdigit((unsigned char)next[1]) &&
                   isxdigit((unsigned char)next[2])) {
            plain = (char)strtol((char[]){next[1], next[2], '\0'}, NULL, 16);
            next += 2;
        }
        if (!plain)
            return false;
        buffer_append(out, &plain, 1);
    }
    return true;
}
