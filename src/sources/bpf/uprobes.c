/* Attaches through perf's uprobe PMU, which needs no tracefs and leaves nothing there. */
#include "sources/bpf/uprobes.h"

#include <errno.h>
#include <signal.h>

#include "profile/text.h"
#include "sources/bpf/abi.h"
#include "sources/events/files.h"
#include "sources/live/descendants.h"

/* Removing a probe waits for the kernel's grace periods, so it is done on other threads. */
enum { REMOVERS = 16 };

struct uprobes {
    const struct sampler_setup *setup;
    struct probe_plan *plan;
    const struct bpf_program *program;
    GPtrArray *whole_files; /* the binaries whose probes are on the file */
    GHashTable *links;      /* an array for each pid, and one under 0 for the files */
    GThreadPool *removers;
    const struct binary *shared_file; /* one whose probes are for each process; or NULL */
    unsigned late_processes;
    uint64_t longest_delay_ns;
};

static void remove_link(void *link, void *unused)
{
    (void)unused;
    bpf_link__destroy(link);
}

static void release(struct uprobes *self, GPtrArray *links)
{
    for (size_t i = 0; i < links->len; i++)
        g_thread_pool_push(self->removers, links->pdata[i], NULL);
    g_ptr_array_unref(links);
}

static const struct probe *probe_at(const struct uprobes *self, size_t index)
{
    return &g_array_index(self->plan->probes, struct probe, index);
}

static bool is_on_file(const struct uprobes *self, const struct probe *probe)
{
    return !self->setup->pid || g_ptr_array_find(self->whole_files, probe->binary, NULL);
}

struct uprobes *uprobes_new(const struct sampler_setup *setup, struct probe_plan *plan,
                            const struct bpf_program *program)
{
    struct uprobes *self = g_new(struct uprobes, 1);
    *self =
        (struct uprobes){.setup = setup,
                         .plan = plan,
                         .program = program,
                         .whole_files = g_ptr_array_new(),
                         .links = g_hash_table_new(NULL, NULL),
                         .removers = g_thread_pool_new(remove_link, NULL, REMOVERS, false, NULL)};
    g_autoptr(GArray) pids = sampler_processes(setup);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    /* A heap is one process's own. */
    for (size_t i = 0; setup->pid && !setup->options->events.allocations && i < plan->probes->len;
         i++) {
        struct binary *binary = probe_at(self, i)->binary;
        if (!g_hash_table_add(seen, binary))
            continue;
        if (file_is_run_by_others(binary, pids))
            self->shared_file = binary;
        else
            g_ptr_array_add(self->whole_files, binary);
    }
    return self;
}

void uprobes_free(struct uprobes *self)
{
    if (self->late_processes)
        recorder_note(
            self->setup->recorder,
            "other programs run %s too, so its probes went into each new process up to %s after "
            "its "
            "fork, and earlier calls are missing (processes: %u); --cgroup has no such gap",
            text_basename(self->shared_file->path),
            text_of_quantity("nanoseconds", (double)self->longest_delay_ns).text,
            self->late_processes);
    GHashTableIter each;
    void *links;
    for (g_hash_table_iter_init(&each, self->links); g_hash_table_iter_next(&each, NULL, &links);)
        release(self, links);
    g_thread_pool_free(self->removers, false, true);
    g_hash_table_unref(self->links);
    g_ptr_array_unref(self->whole_files);
    g_free(self);
}

/* 0 if the address is not in the file. */
static uint64_t file_offset(const struct binary *binary, uint64_t address)
{
    Elf64_Phdr segment;
    return address && usp_elf_segment_at(&binary->elf, address, &segment)
               ? binary->file_offset + segment.p_offset + address - segment.p_vaddr
               : 0;
}

/* `pid` is 0 for the file. Returns 0 or an errno. */
static int attach(struct uprobes *self, const struct probe *probe, pid_t pid)
{
    char path[32];
    g_snprintf(path, sizeof path, "/proc/self/fd/%d", probe->binary->fd);
    union bpf_probe_cookie cookie = {.role = probe->role, .pid = pid};
    struct bpf_uprobe_opts options = {.sz = sizeof options,
                                      .ref_ctr_offset =
                                          file_offset(probe->binary, probe->semaphore),
                                      .bpf_cookie = cookie.word};
    uint64_t offset = file_offset(probe->binary, probe->address);
    struct bpf_link *link = offset ? bpf_program__attach_uprobe_opts(self->program, pid ? pid : -1,
                                                                     path, offset, &options)
                                   : NULL;
    if (!link)
        return offset ? errno : ENOEXEC;
    GPtrArray *links = g_hash_table_lookup(self->links, GINT_TO_POINTER(pid));
    if (!links)
        g_hash_table_insert(self->links, GINT_TO_POINTER(pid), links = g_ptr_array_new());
    g_ptr_array_add(links, link);
    return 0;
}

static bool attach_all(struct uprobes *self, pid_t pid, GError **error)
{
    enum { ENOTSUPP = 524 }; /* the kernel's own, which gets out here */
    for (size_t i = 0; i < self->plan->probes->len; i++) {
        const struct probe *probe = probe_at(self, i);
        int cause = is_on_file(self, probe) == !pid ? attach(self, probe, pid) : 0;
        bool is_denied = cause == EACCES || cause == EPERM;
        if (cause && cause != ESRCH)
            return fail_with(error, is_denied ? ERROR_DENIED : ERROR_UNSUPPORTED,
                             "cannot put a uprobe at 0x%" G_GINT64_MODIFIER "x in %s: %s",
                             probe->address, probe->binary->path,
                             is_denied           ? "that takes root, or CAP_SYS_ADMIN"
                             : cause == ENOTSUPP ? "the kernel can't step over that instruction"
                                                 : g_strerror(cause));
    }
    return true;
}

bool uprobes_attach(struct uprobes *self, GError **error)
{
    g_autoptr(GArray) pids = sampler_processes(self->setup);
    for (size_t i = 0; i < pids->len; i++)
        if (!attach_all(self, g_array_index(pids, pid_t, i), error))
            return false;
    return attach_all(self, 0, error);
}

bool uprobes_want_births(const struct uprobes *self)
{
    return self->shared_file;
}

void uprobes_welcome(struct uprobes *self, pid_t pid, uint64_t birth_ns)
{
    void *old;
    if (g_hash_table_steal_extended(self->links, GINT_TO_POINTER(pid), NULL, &old))
        release(self, old);
    g_autoptr(GError) error = NULL;
    if (!attach_all(self, pid, &error))
        recorder_note(self->setup->recorder, "a new process has no probes: %s", error->message);
    self->late_processes++;
    self->longest_delay_ns = MAX(self->longest_delay_ns, monotonic_ns() - birth_ns);
}

void uprobes_watch_return(struct uprobes *self, const struct layout *layout, uint64_t address,
                          uint8_t flags)
{
    const struct mapping *mapping = layout_find(layout, address);
    if (!mapping || !mapping->binary || mapping->is_copy || mapping->binary->fd < 0)
        return;
    struct probe probe = {mapping->binary,
                          address - mapping->bias,
                          0,
                          {.flags = PROBE_EXIT | PROBE_RETURNED | (flags & PROBE_MOVING_STACK)}};
    for (size_t i = 0; i < self->plan->probes->len; i++) {
        const struct probe *known = probe_at(self, i);
        if (known->binary == probe.binary && known->address == probe.address &&
            (known->role.flags & PROBE_RETURNED))
            return;
    }
    g_ptr_array_add(self->plan->files, binary_ref(probe.binary));
    g_array_append_val(self->plan->probes, probe);
    attach(self, &probe, is_on_file(self, &probe) ? 0 : layout->pid);
}

static gboolean release_if_ended(void *pid, void *links, void *self)
{
    bool has_ended = pid && kill(GPOINTER_TO_INT(pid), 0) != 0 && errno == ESRCH;
    if (has_ended)
        release(self, links);
    return has_ended;
}

void uprobes_review(struct uprobes *self)
{
    g_hash_table_foreach_remove(self->links, release_if_ended, self);
}
