/* Any bytes as a perf.data file or pipe. */
#include <sys/mman.h>
#include <unistd.h>

#include "sources/perf_data/perf_data.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes magic = bytes_slice((struct bytes){data, size}, 0, STREAMED_MAGIC_SIZE);
    if (!perf_data_format.recognize(magic))
        return 0;
    int fd = memfd_create("perf.data", 0);
    if (write(fd, data, size) == (ssize_t)size && lseek(fd, STREAMED_MAGIC_SIZE, SEEK_SET) > 0)
        profile_free(perf_data_format.read(fd, magic, &(struct profile_read_options){0}, NULL));
    close(fd);
    return 0;
}
