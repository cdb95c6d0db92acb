/* Opens and maps one binary. */
#include "target/binary.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unspool/symbols.h>

#include "symbols/file.h"
#include "symbols/mapped.h"

int open_regular_file(int root, const char *path, struct stat *status)
{
    int fd = usp_open_in_root(root, path);
    if (fd < 0 || fstat(fd, status) == 0)
        return fd;
    close(fd);
    return -1;
}

/* A read past the end of a file that has shrunk: put zeros there, and let the read go on. */
static void replace_lost_page(int number, siginfo_t *info, void *context)
{
    (void)context;
    uintptr_t page_size = getpagesize();
    void *page = (void *)((uintptr_t)info->si_addr & -page_size);
    if (info->si_code != BUS_ADRERR || !usp_is_mapped_file((uintptr_t)info->si_addr) ||
        mmap(page, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == MAP_FAILED) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

void binary_survive_shrinking(void)
{
    sigaction(SIGBUS,
              &(struct sigaction){.sa_sigaction = replace_lost_page, .sa_flags = SA_SIGINFO}, NULL);
}

struct binary *binary_ref(struct binary *binary)
{
    if (binary)
        binary->references++;
    return binary;
}

void binary_unref(struct binary *binary)
{
    if (!binary || --binary->references > 0)
        return;
    g_datalist_clear(&binary->attachments);
    usp_unmap(binary->elf.file);
    if (binary->fd >= 0)
        close(binary->fd);
    if (binary->root >= 0)
        close(binary->root);
    g_free(binary->path);
    g_free(binary);
}

/* Takes over the mapping, whatever happens. */
static struct binary *from_mapping(const char *path, struct bytes mapping, GError **error)
{
    struct elf elf;
    const char *problem = usp_elf_open(&elf, mapping);
    if (problem) {
        g_set_error(error, COMMAND_ERROR, ERROR_INVALID, "%s: %s", path, problem);
        usp_unmap(mapping);
        return NULL;
    }
    struct binary binary = {.path = g_strdup(path),
                            .fd = -1,
                            .root = -1,
                            .elf = elf,
                            .symbol_flags = UNSPOOL_SYMBOLS_NO_NETWORK,
                            .references = 1};
    binary.build_id = usp_elf_build_id(&elf);
    return g_memdup2(&binary, sizeof binary);
}

struct binary *binary_from_part(const char *path, int fd, uint64_t offset, GError **error)
{
    binary_survive_shrinking();
    struct stat status = {0};
    struct bytes mapping = {0};
    if (fstat(fd, &status) == 0)
        mapping = usp_map_file(fd, offset, status.st_size - offset);
    struct binary *binary = NULL;
    if (!mapping.data)
        g_set_error(error, COMMAND_ERROR, status.st_size ? ERROR_IO : ERROR_INVALID, "%s: %s", path,
                    status.st_size ? g_strerror(errno) : "the file is empty");
    else
        binary = from_mapping(path, mapping, error);
    if (!binary) {
        close(fd);
        return NULL;
    }
    binary->fd = fd;
    binary->file_offset = offset;
    binary->identity = status;
    return binary;
}

struct binary *binary_from_fd(const char *path, int fd, GError **error)
{
    return binary_from_part(path, fd, 0, error);
}

static bool may_have_code_for(int fd, uint64_t header_offset, const struct mapped_file *file)
{
    uint8_t head[ELF_PAGE_BYTES];
    if (pread(fd, head, SELFMAG, (off_t)header_offset) != SELFMAG ||
        memcmp(head, ELFMAG, SELFMAG) != 0)
        return false;
    struct elf elf;
    uint64_t bias;
    ssize_t size = pread(fd, head, sizeof head, (off_t)header_offset);
    /* BOLT and patchelf move the program headers out of the first page. */
    return size > 0 && !usp_elf_open(&elf, (struct bytes){head, size}) &&
           (!elf.segments.size || usp_elf_code_bias(&elf, file->start, file->end - file->start,
                                                    file->offset - header_offset, &bias));
}

uint64_t binary_offset_in_file(int fd, const struct mapped_file *file)
{
    enum { MOST_BYTES_BEFORE_CODE = 256 << 20 };
    /* A shared mapping is a JIT's, which may be far into a large file. */
    if (file->shared || !file->offset || may_have_code_for(fd, 0, file))
        return 0;
    uint64_t page = getpagesize();
    for (uint64_t at = file->offset & -page; at && file->offset - at < MOST_BYTES_BEFORE_CODE;
         at -= page)
        if (may_have_code_for(fd, at, file))
            return at;
    return 0;
}

struct binary *binary_open(const char *path, GError **error)
{
    int fd = usp_open_in_root(-1, path);
    if (fd >= 0) {
        struct binary *binary = binary_from_fd(path, fd, error);
        if (binary)
            binary->symbol_flags = 0;
        return binary;
    }
    g_set_error(error, COMMAND_ERROR, error_code_of(errno), "%s: %s", path,
                errno == ENOEXEC ? "not a regular file" : g_strerror(errno));
    return NULL;
}

struct binary *binary_from_bytes(const char *name, struct bytes image)
{
    void *copy = mmap(NULL, image.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return NULL;
    memcpy(copy, image.data, image.size);
    return from_mapping(name, (struct bytes){copy, image.size}, NULL);
}

void binary_release_pages(const struct binary *binary)
{
    if (binary->fd >= 0)
        madvise((void *)binary->elf.file.data, binary->elf.file.size, MADV_DONTNEED);
}

bool binary_is_intact(const struct binary *binary)
{
    struct stat now;
    const struct stat *then = &binary->identity;
    return binary->fd < 0 || (fstat(binary->fd, &now) == 0 && now.st_size == then->st_size &&
                              now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
                              now.st_mtim.tv_nsec == then->st_mtim.tv_nsec);
}
