/* The functions that stacks are built from. Also built as a library, to be dlopened. */
#include "chain.h"

#define DEFINE(n)                                     \
    static void function_##n(const struct link *link) \
    {                                                 \
        volatile char locals[1 + 0##n * 7 % 11 * 16]; \
        locals[0] = 0##n;                             \
        link[1].function(link + 1);                   \
        locals[0]++;                                  \
    }
#define LIST(n) {function_##n},

#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define ALL(X) \
    EIGHT(X, 0) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4) EIGHT(X, 5) EIGHT(X, 6) EIGHT(X, 7)

ALL(DEFINE)

const struct link chain_functions[CHAIN_FUNCTIONS] = {ALL(LIST)};
