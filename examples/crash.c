/* One call at start-up, and a crash names its own line.
 *
 *   cc -O2 -g crash.c $(pkg-config --cflags --libs unspool) -o crash
 *   ./crash
 */
#include <stdio.h>
#include <string.h>

#include <unspool.h>

static int value_of(const char *setting)
{
    const char *equals = strchr(setting, '=');
    return equals[1] - '0'; /* the bug: there may be no '=' */
}

int main(int argc, char **argv)
{
    unspool_crash_install();
    printf("level %d\n", value_of(argc > 1 ? argv[1] : argv[0]));
    return 0;
}
