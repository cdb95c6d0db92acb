/* The first thing that went wrong with a binary's names. Any thread may report. */
#pragma once

struct problem {
    char *_Atomic message;
};

/* Keeps "PATH: MESSAGE", unless there is a message already. */
__attribute__((format(printf, 3, 4))) void usp_problem(struct problem *problem, const char *path,
                                                       const char *format, ...);
