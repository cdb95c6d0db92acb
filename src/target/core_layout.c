/* Works out what code a core's process had mapped, and finds the binaries on this machine.
 *
 * A core holds no code from files, but as a rule it does hold each binary's first page, with the
 * build id. A file at the same path is often a later build, and its rules would give wrong frames.
 */
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include "image/build_id.h"
#include "target/core.h"

enum {
    HEAD_BYTES = 4096,
    MAX_VDSO_BYTES = 1 << 20,
    MAX_LIBRARIES = 1 << 14,
};

struct search {
    struct core *core;
    int sysroot; /* a directory, or -1 */
    struct layout *layout;
    unsigned unchecked; /* binaries taken by their path alone */
};

/* One binary, as it was loaded. */
struct loaded {
    const char *path;
    uint64_t base; /* the address of its ELF header */
    uint8_t head_bytes[HEAD_BYTES];
    struct elf head; /* with no bytes unless that page was dumped */
    struct binary *binary;
    bool has_namesake; /* some file was found, if not the right one */
};

static bool is_same_build(const struct loaded *loaded, const struct binary *binary)
{
    struct bytes id = usp_elf_build_id(&loaded->head);
    if (id.size)
        return bytes_equal(id, binary->build_id);
    if (!loaded->head.file.data)
        return true;
    if (loaded->head.entry != binary->elf.entry)
        return false;
    /* With no id, the sizes of the segments are the best evidence that is left. BOLT and patchelf
     * move those out of the first page, and then that page itself is. */
    if (loaded->head.segments.size)
        return bytes_equal(loaded->head.segments, binary->elf.segments);
    size_t start = sizeof(Elf64_Ehdr), size = HEAD_BYTES - start;
    return bytes_equal(bytes_slice(loaded->head.file, start, size),
                       bytes_slice(binary->elf.file, start, size));
}

/* Takes the file at `path`, under `root` or -1 for ours, if it is the right one. */
static bool try_file(struct search *search, struct loaded *loaded, int root, const char *path)
{
    struct stat status;
    int fd = open_regular_file(root, path, &status);
    struct binary *binary = fd >= 0 ? binary_from_fd(path, fd, NULL) : NULL;
    loaded->has_namesake |= fd >= 0;
    if (!binary || binary->elf.machine != search->core->machine || !is_same_build(loaded, binary)) {
        binary_unref(binary);
        return false;
    }
    binary->root = root >= 0 ? fcntl(root, F_DUPFD_CLOEXEC, 0) : -1;
    loaded->binary = binary;
    return true;
}

/* Sets loaded->binary. Returns NULL, or why there is none. */
static char *find_binary(struct search *search, struct loaded *loaded)
{
    char id[BUILD_ID_TEXT_SIZE];
    usp_build_id_format(usp_elf_build_id(&loaded->head), id);
    g_autofree char *path = mapped_file_name(&(struct mapped_file){.path = loaded->path});
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *by_id = g_strdup_printf("/usr/lib/.build-id/%.2s/%s", id, *id ? id + 2 : "");

    int root = search->sysroot;
    /* Where /lib is no link to /usr/lib, as in unpacked packages, a file may be under either. */
    const char *unmerged = g_str_has_prefix(path, "/usr/") ? path + strlen("/usr") : path;
    if (root >= 0 &&
        (try_file(search, loaded, root, path) || try_file(search, loaded, root, unmerged) ||
         try_file(search, loaded, root, name)))
        return NULL;
    if (try_file(search, loaded, -1, path) || (*id && try_file(search, loaded, root, by_id)))
        return NULL;
    return g_strdup_printf("%s %s%s%s%s; give --sysroot a folder that holds a copy", path,
                           loaded->has_namesake ? "is not the build that ran" : "is missing",
                           *id ? " (build id " : "", id, *id ? ")" : "");
}

static void open_loaded(struct search *search, struct loaded *loaded)
{
    bool has_head = core_read(search->core, loaded->base, loaded->head_bytes, HEAD_BYTES);
    if (has_head && usp_elf_open(&loaded->head, (struct bytes){loaded->head_bytes, HEAD_BYTES}))
        return;
    g_autofree char *problem = find_binary(search, loaded);
    /* Without its first page, a file that is not here may as well have been data. */
    if (problem && has_head)
        core_add_problem(search->core, "%s", problem);
    search->unchecked += loaded->binary && !has_head;
}

/* The link-time address of the file's first byte. */
static uint64_t link_base(const struct elf *elf)
{
    Elf64_Phdr first;
    return usp_elf_find_segment(elf, PT_LOAD, &first) ? first.p_vaddr - first.p_offset : 0;
}

/* gcore leaves out mappings that it does not dump, so their permissions come from the binary. */
static bool is_code(const struct search *search, const struct loaded *loaded,
                    const struct mapped_file *file)
{
    const Elf64_Phdr *dumped = core_segment_at(search->core, file->start);
    if (dumped)
        return dumped->p_flags & PF_X;
    const struct elf *elf = loaded->binary ? &loaded->binary->elf : &loaded->head;
    uint64_t bias = loaded->base - link_base(elf);
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
            bias + segment.p_vaddr - segment.p_offset == file->start - file->offset &&
            bias + segment.p_vaddr < file->end &&
            bias + segment.p_vaddr + segment.p_memsz > file->start)
            return true;
    return false;
}

/* A binary is a run of entries with one path, the first of which maps its header. */
static void map_listed_files(struct search *search)
{
    const struct mapped_file *files = (struct mapped_file *)search->core->files->data;
    for (size_t i = 0, count = search->core->files->len; i < count;) {
        struct loaded loaded = {.path = files[i].path, .base = files[i].start};
        if (files[i].offset == 0)
            open_loaded(search, &loaded);
        bool has_code = false;
        do {
            if (is_code(search, &loaded, &files[i])) {
                /* A core does not say, but a JIT shares its memfd, and a binary is private. */
                struct mapped_file code = files[i];
                code.shared = loaded.head.type == ET_NONE;
                layout_map(search->layout, &code, loaded.binary);
                has_code = true;
            }
            /* The linker may put several segments in the first page, so look past those. */
        } while (++i < count && strcmp(files[i].path, loaded.path) == 0 &&
                 (files[i].offset != 0 || !has_code));
        binary_unref(loaded.binary);
    }
}

static bool read_path(struct core *core, uint64_t address, char path[PATH_MAX])
{
    for (size_t i = 0; i < PATH_MAX && core_read(core, address + i, &path[i], 1); i++)
        if (path[i] == '\0')
            return i > 0;
    return false;
}

static void map_segments(struct search *search, const struct loaded *loaded, uint64_t bias)
{
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(&loaded->binary->elf, i, &segment); i++) {
        struct mapped_file file = {.start = bias + segment.p_vaddr,
                                   .end = bias + segment.p_vaddr + segment.p_memsz,
                                   .offset = segment.p_offset,
                                   .path = loaded->path};
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) && file.start < file.end)
            layout_map(search->layout, &file, loaded->binary);
    }
}

/* The head of the dynamic loader's list of libraries, which it leaves behind DT_DEBUG. */
static uint64_t find_loader_list(struct core *core, const struct elf *program, uint64_t bias)
{
    Elf64_Phdr dynamic;
    Elf64_Dyn entry;
    struct r_debug debug;
    if (!usp_elf_find_segment(program, PT_DYNAMIC, &dynamic))
        return 0;
    for (uint64_t at = bias + dynamic.p_vaddr;
         core_read(core, at, &entry, sizeof entry) && entry.d_tag != DT_NULL; at += sizeof entry)
        if (entry.d_tag == DT_DEBUG && core_read(core, entry.d_un.d_ptr, &debug, sizeof debug))
            return (uintptr_t)debug.r_map;
    return 0;
}

/* Opens a binary that is known to be one, and so must be missed if it is not here. */
static bool open_named(struct search *search, struct loaded *loaded)
{
    unsigned problems = search->core->problems->len;
    open_loaded(search, loaded);
    if (!loaded->binary && search->core->problems->len == problems && strchr(loaded->path, '/'))
        core_add_problem(search->core, "%s is missing; give --sysroot a folder that holds a copy",
                         loaded->path);
    return loaded->binary;
}

/* For a core with no list of files: qemu-user's, or that of a process with very many mappings. */
static void map_from_loader(struct search *search)
{
    struct core *core = search->core;
    char path[PATH_MAX];
    struct loaded program = {.path = path, .base = core_auxv(core, AT_PHDR) & -HEAD_BYTES};
    if (!read_path(core, core_auxv(core, AT_EXECFN), path)) {
        core_add_problem(core, "the core does not say which files were mapped");
        return;
    }
    if (!open_named(search, &program))
        return;
    uint64_t bias = core_auxv(core, AT_ENTRY) - program.binary->elf.entry;
    map_segments(search, &program, bias);
    uint64_t next = find_loader_list(core, &program.binary->elf, bias);
    binary_unref(program.binary);

    struct link_map link;
    for (size_t i = 0; i < MAX_LIBRARIES && core_read(core, next, &link, sizeof link); i++) {
        struct loaded library = {.path = path, .base = link.l_addr};
        if (read_path(core, (uintptr_t)link.l_name, path) && open_named(search, &library))
            map_segments(search, &library, link.l_addr);
        binary_unref(library.binary);
        next = (uintptr_t)link.l_next;
    }
}

static void map_vdso(struct search *search)
{
    uint64_t address = core_auxv(search->core, AT_SYSINFO_EHDR);
    const Elf64_Phdr *segment = core_segment_at(search->core, address);
    if (!segment || segment->p_vaddr != address || segment->p_memsz > MAX_VDSO_BYTES)
        return;
    g_autofree uint8_t *image = g_malloc(segment->p_memsz);
    struct mapped_file file = {
        .start = address, .end = address + segment->p_memsz, .path = "[vdso]"};
    struct binary *binary = NULL;
    if (core_read(search->core, address, image, segment->p_memsz))
        binary = binary_from_bytes(file.path, (struct bytes){image, segment->p_memsz});
    layout_map(search->layout, &file, binary);
    binary_unref(binary);
}

struct layout *core_layout(struct core *core, const char *sysroot)
{
    struct search search = {.core = core,
                            .sysroot = sysroot ? open(sysroot, O_PATH | O_CLOEXEC) : -1,
                            .layout = layout_new(0, core->machine)};
    /* Whatever no file claims below is JIT code, if the core lists its files. */
    for (size_t i = 0; i < core->segments->len; i++) {
        const Elf64_Phdr *segment = &g_array_index(core->segments, Elf64_Phdr, i);
        struct mapped_file code = {.start = segment->p_vaddr,
                                   .end = segment->p_vaddr + segment->p_memsz,
                                   .path =
                                       segment->p_filesz == segment->p_memsz ? NULL : "[unknown]"};
        if (segment->p_flags & PF_X)
            layout_map(search.layout, &code, NULL);
    }
    if (core->files->len)
        map_listed_files(&search);
    else
        map_from_loader(&search);
    map_vdso(&search);
    if (search.sysroot >= 0)
        close(search.sysroot);
    if (search.unchecked)
        core_add_problem(core,
                         "the core lacks the build ids of %u binaries, so they are taken by path; "
                         "frames are right only if those files have not changed",
                         search.unchecked);
    return search.layout;
}
