/* Opens and maps one binary. */
#include "target/binary.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "symbols/file.h"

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
    if (info->si_code != BUS_ADRERR ||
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
    munmap((void *)binary->elf.file.data, binary->elf.file.size);
    if (binary->fd >= 0)
        close(binary->fd);
    if (binary->root >= 0)
        close(binary->root);
    g_free(binary->path);
    g_free(binary);
}

/* Takes over the mapping, whatever happens. */
static struct binary *from_mapping(const char *path, void *data, size_t size, GError **error)
{
    struct elf elf;
    const char *problem = usp_elf_open(&elf, (struct bytes){data, size});
    if (problem) {
        g_set_error(error, TARGET_ERROR, 0, "%s: %s", path, problem);
        munmap(data, size);
        return NULL;
    }
    struct binary binary = {
        .path = g_strdup(path), .fd = -1, .root = -1, .elf = elf, .references = 1};
    binary.build_id = usp_elf_build_id(&elf);
    return g_memdup2(&binary, sizeof binary);
}

struct binary *binary_from_fd(const char *path, int fd, GError **error)
{
    binary_survive_shrinking();
    struct stat status = {0};
    void *data = fstat(fd, &status) == 0 ? mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                                         : MAP_FAILED;
    struct binary *binary = NULL;
    if (data == MAP_FAILED)
        g_set_error(error, TARGET_ERROR, 0, "%s: %s", path,
                    status.st_size ? g_strerror(errno) : "the file is empty");
    else
        binary = from_mapping(path, data, status.st_size, error);
    if (!binary) {
        close(fd);
        return NULL;
    }
    binary->fd = fd;
    binary->identity = status;
    return binary;
}

struct binary *binary_open(const char *path, GError **error)
{
    int fd = usp_open_in_root(-1, path);
    if (fd >= 0)
        return binary_from_fd(path, fd, error);
    g_set_error(error, TARGET_ERROR, 0, "%s: %s", path,
                errno == ENOEXEC ? "not a regular file" : g_strerror(errno));
    return NULL;
}

struct binary *binary_from_bytes(const char *name, struct bytes image)
{
    void *copy = mmap(NULL, image.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return NULL;
    memcpy(copy, image.data, image.size);
    return from_mapping(name, copy, image.size, NULL);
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
