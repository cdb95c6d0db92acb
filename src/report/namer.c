/* Names this process's frames from ELF symbol tables. See namer.h. */
#include "report/namer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "arch/step.h"
#include "capture/module.h"
#include "capture/syscall.h"
#include "report/writer.h"

#define OWN_PROGRAM "/proc/self/exe"

bool usp_absolute_path(const char *path, char absolute[PATH_MAX])
{
    struct writer out = writer_over(absolute, PATH_MAX - 1, -1);
    if (path[0] != '/' && QUIET_SYSCALL(SYS_getcwd, (long)absolute, PATH_MAX - 1) > 0 &&
        absolute[0] == '/') {
        out.used = out.total = strlen(absolute);
        usp_put(&out, out.used > 1 ? "/" : "");
        path += strncmp(path, "./", 2) == 0 ? 2 : 0;
    }
    usp_put(&out, "%s", path);
    absolute[out.used] = '\0';
    if (out.total > out.used)
        errno = ENAMETOOLONG;
    return out.total == out.used;
}

void usp_module_path(const struct module_record *module, char path[PATH_MAX])
{
    const char *given = module->path;
    if (!given[0]) {
        ssize_t length = readlink(OWN_PROGRAM, path, PATH_MAX - 1);
        if (length > 0) {
            path[length] = '\0';
            return;
        }
        given = getauxval(AT_EXECFN) ? (const char *)getauxval(AT_EXECFN) : "";
    }
    if (module->start == getauxval(AT_SYSINFO_EHDR))
        strcpy(path, "[vdso]");
    else
        usp_absolute_path(given, path);
}

static struct bytes map_file(const char *path)
{
    int fd = QUIET_SYSCALL(SYS_openat, AT_FDCWD, (long)path,
                           O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return (struct bytes){0};
    struct stat status;
    void *data = MAP_FAILED;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    QUIET_SYSCALL(SYS_close, fd);
    return data == MAP_FAILED ? (struct bytes){0} : (struct bytes){data, status.st_size};
}

void usp_namer_release(struct namer *namer)
{
    struct bytes mapping = namer->mapping;
    namer->mapping = (struct bytes){0};
    namer->module = NULL;
    namer->has_elf = false;
    if (mapping.data)
        munmap((void *)mapping.data, mapping.size);
}

/* Takes the file if it has the loaded module's build id or, lacking one, its exact layout. */
static bool use_file(struct namer *namer, const char *path, const struct elf *loaded)
{
    struct bytes file = map_file(path), build_id = usp_elf_build_id(loaded);
    if (!file.data)
        return false;
    if (!usp_elf_open(&namer->elf, file) && bytes_equal(usp_elf_build_id(&namer->elf), build_id) &&
        (build_id.size || bytes_equal(namer->elf.segments, loaded->segments))) {
        namer->mapping = file;
        return true;
    }
    munmap((void *)file.data, file.size);
    /* With no build id to check, nothing else would keep a later reader from the wrong file. */
    static const char deleted[] = " (deleted)";
    if (!build_id.size && strlen(namer->path) + sizeof deleted <= PATH_MAX)
        strcat(namer->path, deleted);
    return false;
}

static void enter_module(struct namer *namer, const struct module_record *module, uint64_t pc)
{
    usp_namer_release(namer);
    namer->module = module;
    usp_module_path(module, namer->path);
    struct module loaded;
    if (namer->nameless || !usp_module_find(pc, &loaded))
        return;
    namer->has_elf = true;
    if (!(!module->path[0] && use_file(namer, OWN_PROGRAM, &loaded.elf)) &&
        !(namer->path[0] == '/' && use_file(namer, namer->path, &loaded.elf)))
        namer->elf = loaded.elf;
}

struct named_frame usp_name_frame(struct namer *namer, uint64_t word, uint32_t module)
{
    struct named_frame frame = {.pc = frame_word_pc(word), .module = usp_module_record(module)};
    if (!frame.module)
        return frame;
    if (frame.module != namer->module)
        enter_module(namer, frame.module, frame_word_lookup_pc(word));
    frame.path = bytes_of_string(namer->path);
    frame.address = frame_word_lookup_pc(word) - frame.module->bias;
    struct elf_name name;
    if (namer->has_elf && usp_elf_name_at(&namer->elf, frame.address, &name)) {
        frame.symbol = (struct bytes){(const uint8_t *)name.text, name.length};
        frame.offset = frame.pc - frame.module->bias - name.start;
    }
    return frame;
}
