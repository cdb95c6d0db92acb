/* The names and meanings of the agent's metrics. */
#include "store/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void append_metric(GString *out, const char *name, const char *labels, const char *help,
                          double value)
{
    g_string_append_printf(out,
                           "# HELP unspool_agent_%s %s\n# TYPE unspool_agent_%s %s\n"
                           "unspool_agent_%s%s %.15g\n",
                           name, help, name, g_str_has_suffix(name, "_total") ? "counter" : "gauge",
                           name, labels, value);
}

static void append_own_costs(GString *out)
{
    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    append_metric(out, "cpu_seconds_total", "", "CPU time that the agent's process has used.",
                  (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9);
    g_autofree char *pages = NULL;
    if (!g_file_get_contents("/proc/self/statm", &pages, NULL, NULL))
        return;
    char *resident;
    (void)strtoull(pages, &resident, 10);
    append_metric(out, "resident_bytes", "", "Memory that the agent's process holds.",
                  strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE));
}

bool metrics_write(const struct metrics *metrics, const char *destination, const char *path,
                   GError **error)
{
    const struct {
        const char *name, *help;
        uint64_t value;
    } all[] = {
        {"samples_total", "Samples taken.", metrics->samples},
        {"samples_cut_short_total", "Samples whose stacks are not whole.", metrics->cut_short},
        {"samples_lost_total", "Samples that were taken but never arrived.", metrics->lost},
        {"profiles_stored_total", "Profiles written to the store or spool.", metrics->stored},
        {"profiles_uploaded_total", "Profiles that the server has taken.", metrics->uploaded},
        {"profiles_pruned_total", "Profiles deleted by age or size.", metrics->pruned},
        {"profiles_dropped_total", "Profiles that never reached the disk.", metrics->dropped},
        {"profiles_refused_total", "Profiles that the server will not take, in whole or in part.",
         metrics->refused},
        {"store_errors_total", "Failures to write to the disk.", metrics->store_errors},
        {"upload_errors_total", "Failures to write to the server.", metrics->upload_errors},
        {"profiles_in_memory", "Profiles that wait for the disk.", metrics->waiting},
        {"profiles_on_disk", "Profiles in the store or spool.", metrics->on_disk},
        {"disk_bytes", "The size of the store or spool.", metrics->disk_bytes},
        {"last_store_timestamp_seconds", "When a profile last reached the disk.",
         metrics->last_stored},
        {"last_upload_timestamp_seconds", "When a profile last reached the server.",
         metrics->last_uploaded},
    };
    g_autoptr(GString) out = g_string_new(NULL);
    g_autofree char *labels =
        destination ? g_strdup_printf("{destination=\"%s\"}", destination) : NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        append_metric(out, all[i].name, labels ? labels : "", all[i].help, (double)all[i].value);
    if (!destination) {
        append_metric(out, "ebpf_seconds_total", "",
                      "CPU time that the agent's eBPF program has used.",
                      (double)metrics->in_kernel_ns / 1e9);
        append_own_costs(out);
    }
    return g_file_set_contents_full(path, out->str, (gssize)out->len,
                                    G_FILE_SET_CONTENTS_CONSISTENT, 0644, error);
}
