/* What the agent says about itself, in Prometheus's text format. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* metrics.c says what each one means. */
struct metrics {
    uint64_t samples, cut_short, lost;
    uint64_t stored, uploaded, pruned, dropped, refused;
    uint64_t store_errors, upload_errors;
    uint64_t waiting, on_disk, disk_bytes;
    uint64_t last_stored, last_uploaded;
    uint64_t in_kernel_ns;
};

/* Replaces the file, whole. It holds nothing private, so an exporter may read it as another user.
 * With a `destination`, each metric has that as a label, and those of the whole process are left
 * out. */
bool metrics_write(const struct metrics *metrics, const char *destination, const char *path,
                   GError **error);
