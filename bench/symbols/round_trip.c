/* Usage: round_trip COMMAND... < QUESTIONS
 * Sends each line to the command and awaits a line in answer. Prints the mean time in us. */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
    int ends[2];
    if (argc < 2 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        errx(2, "usage: round_trip COMMAND... < QUESTIONS");
    if (fork() == 0) {
        dup2(ends[1], STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        execvp(argv[1], argv + 1);
        err(1, "%s", argv[1]);
    }
    close(ends[1]);
    FILE *answers = fdopen(ends[0], "r");
    size_t count = 0;
    double start = now_us();
    for (char line[BUFSIZ]; fgets(line, sizeof line, stdin); count++)
        if (write(ends[0], line, strlen(line)) < 0 || !fgets(line, sizeof line, answers))
            errx(1, "%s gave no answer", argv[1]);
    printf("%f\n", (now_us() - start) / count);
    return 0;
}
