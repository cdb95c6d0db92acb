/* A logger that keeps a whole stack for each message in four bytes.
 *
 *   cc -O2 -g logger.c $(pkg-config --cflags --libs unspool) -o logger
 *   ./logger | unspool symbolize
 */
#include <stdio.h>
#include <unistd.h>

#include <unspool.h>

static void log_warning(const char *message)
{
    printf("warning: %s (stack %u)\n", message, unspool_stack_id());
}

static void load_settings(void)
{
    log_warning("no settings file; using the defaults");
}

static void connect_to_server(int attempts)
{
    for (int i = 0; i < attempts; i++)
        log_warning("the server is slow to answer");
}

int main(void)
{
    load_settings();
    connect_to_server(3);

    /* For something rare, print the stack at once. */
    char stack[4096];
    unspool_snprint(stack, sizeof stack);
    printf("error: giving up\n%s", stack);

    /* What each id stands for, to be named here or on another machine. */
    fflush(stdout);
    return unspool_stack_dump(STDOUT_FILENO) != 0;
}
