/* Debug files from a server. The client brings in libcurl and a TLS stack, which take milliseconds
 * to load, so it is loaded only when there is a server to ask, and then stays. */
#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <stdlib.h>
#include <unistd.h>

#include "symbols/search.h"

#define FIND(library, function) ((__typeof__(function) *)dlsym(library, #function))

char *usp_debuginfod_fetch(struct bytes id)
{
    const char *urls = secure_getenv(DEBUGINFOD_URLS_ENV_VAR);
    void *library = urls && *urls ? dlopen(DEBUGINFOD_SONAME, RTLD_LAZY | RTLD_NODELETE) : NULL;
    if (!library)
        return NULL;
    char *path = NULL;
    debuginfod_client *client = FIND(library, debuginfod_begin)();
    if (client) {
        int fd = FIND(library, debuginfod_find_debuginfo)(client, id.data, (int)id.size, &path);
        if (fd >= 0)
            close(fd);
        FIND(library, debuginfod_end)(client);
    }
    dlclose(library);
    return path;
}
