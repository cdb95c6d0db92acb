/* Parses "START-END PERMISSIONS OFFSET DEVICE INODE PATH" a byte at a time, to need little stack.
 */
#include "capture/maps.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "capture/caches.h"
#include "capture/syscall.h"

enum field { START, END, PERMISSIONS, OFFSET, MAJOR, MINOR, INODE, PATH };

struct line {
    enum field field;
    uint64_t numbers[PATH];
    bool executable;
    size_t path_length;
};

static void add_to_path(struct line *line, char c, char *path)
{
    if ((c == ' ' && !line->path_length) || line->path_length == PATH_MAX - 1)
        return;
    path[line->path_length++] = c;
    /* A newline is the one byte that the kernel escapes. */
    if (line->path_length >= 4 && memcmp(path + line->path_length - 4, "\\012", 4) == 0) {
        line->path_length -= 3;
        path[line->path_length - 1] = '\n';
    }
}

static void parse(struct line *line, char c, char *path)
{
    if (line->field == PATH) {
        if (path)
            add_to_path(line, c, path);
    } else if (c == (line->field == START ? '-' : line->field == MAJOR ? ':' : ' ')) {
        line->field++;
    } else if (line->field == PERMISSIONS) {
        line->executable |= c == 'x';
    } else {
        uint64_t *number = &line->numbers[line->field];
        *number = (line->field == INODE ? 10 : 16) * *number + (c <= '9' ? c - '0' : c - 'a' + 10);
    }
}

/* PROCMAP_QUERY finds a mapping without listing those before it. False before Linux 6.11. */
static bool query(long fd, uint64_t address, struct line *line)
{
    enum { COVERING_OR_NEXT = 0x10, EXECUTABLE = 4 };
    struct {
        uint64_t size, query_flags, address, start, end, flags, page_size, offset, inode, unused[4];
    } query = {sizeof query, COVERING_OR_NEXT, .address = address};
    if (QUIET_SYSCALL(SYS_ioctl, fd, _IOWR('f', 17, query), (long)&query) != 0)
        return false;
    *line = (struct line){
        .numbers = {query.start, query.end, [OFFSET] = query.offset, [INODE] = query.inode},
        .executable = query.flags & EXECUTABLE};
    return true;
}

/* With no `path`, any mapping counts. */
static struct line find_line(long fd, uint64_t start, uint64_t end, bool executable, char *path)
{
    struct line line = {0};
    char buffer[512];
    for (long size; (size = QUIET_SYSCALL(SYS_read, fd, (long)buffer, sizeof buffer)) > 0;) {
        for (long i = 0; i < size; i++) {
            if (buffer[i] != '\n') /* NOLINT(clang-analyzer-core.*): the kernel filled it */
                parse(&line, buffer[i], path);
            else if (line.numbers[START] >= end ||
                     (line.numbers[END] > start &&
                      (!path || (line.numbers[INODE] && line.executable == executable))))
                return line;
            else
                line = (struct line){0};
        }
    }
    return (struct line){0};
}

bool usp_find_file_mapping(uint64_t start, uint64_t end, bool executable,
                           struct own_mapping *mapping, char path[PATH_MAX])
{
    /* The first is empty once the main thread has exited, and qemu-user emulates only the first. */
    static const char *const lists[] = {"/proc/self/maps", "/proc/thread-self/maps"};
    struct line line = {0};
    for (size_t i = 0; i < sizeof lists / sizeof *lists && !line.numbers[END]; i++) {
        long fd = QUIET_SYSCALL(SYS_openat, AT_FDCWD, (long)lists[i], O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            break;
        if (path || !cache_is_on(CACHE_MAP_QUERY) || !query(fd, start, &line))
            line = find_line(fd, start, end, executable, path);
        QUIET_SYSCALL(SYS_close, fd);
    }
    *mapping = (struct own_mapping){
        line.numbers[START], line.numbers[END], line.numbers[OFFSET],
        line.numbers[INODE], line.executable,   makedev(line.numbers[MAJOR], line.numbers[MINOR])};
    if (path)
        path[line.path_length] = '\0';
    return mapping->end && mapping->start < end;
}

void usp_find_mapping(uint64_t address, struct own_mapping *mapping)
{
    usp_find_file_mapping(address, UINT64_MAX, false, mapping, NULL);
}
