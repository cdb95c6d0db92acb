/* Builds a stack from a list of functions, each of which calls the next. */
#pragma once

enum { CHAIN_FUNCTIONS = 64 };

struct link {
    void (*function)(const struct link *link);
};

/* Distinct functions, with frames of several sizes. */
extern const struct link chain_functions[CHAIN_FUNCTIONS] __attribute__((visibility("default")));
