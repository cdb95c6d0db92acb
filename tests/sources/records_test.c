/* Records that the kernel writes about this process, with random choices of fields. */
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sources/perf/cpu.h"
#include "sources/perf/reports.h"
#include "sources/perf/ring.h"
#include "support/test.h"
#include "target/clock.h"

static struct perf_event_attr random_attributes(GRand *random)
{
    const uint64_t optional = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_STREAM_ID |
                              PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ |
                              PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW;
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_PAGE_FAULTS,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
                       PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
                       (g_rand_int(random) & optional),
        .read_format = g_rand_int(random) % (2 * PERF_FORMAT_GROUP),
        .sample_regs_user = PERF_REGISTER_MASK,
        .sample_stack_user = 256,
        .sample_id_all = true,
        .mmap = true,
        .mmap2 = g_rand_boolean(random),
        .exclude_kernel = true,
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
    };
}

static void check_cut_copies(const struct perf_event_attr *attr, struct bytes whole)
{
    for (size_t size = sizeof(struct perf_event_header); size < whole.size; size++) {
        g_autofree struct perf_event_header *cut = g_memdup2(whole.data, size);
        struct perf_record record;
        cut->size = size;
        assert_false(perf_record_parse(attr, (struct bytes){(uint8_t *)cut, size}, &record));
    }
}

static void check_fault(const struct perf_event_attr *attr, const struct perf_record *record)
{
    struct perf_report report;
    perf_report_of_sample(record, NATIVE_ARCH->elf_machine, &report);
    assert_int_equal(record->sample.period, 1);
    assert_int_equal(report.sample.user, USER_STACK_RAW);
    assert_int_equal(report.memory.stack.size, 256);
    assert_in_range((uintptr_t)&report - report.memory.stack_address + (1 << 20), 0, 2 << 20);
    size_t depth;
    const uint64_t *frames =
        perf_callchain_part(record->sample.callchain, PERF_CONTEXT_USER, &depth);
    assert_int_equal(depth > 0, !!(attr->sample_type & PERF_SAMPLE_CALLCHAIN));
    if (depth)
        assert_int_equal(frames[0], report.registers.value[NATIVE_ARCH->pc]);
}

static void check_attributes(const struct perf_event_attr *attr)
{
    static uint64_t spare[1 << 13];
    struct perf_ring ring;
    uint64_t id = 0, before_ns = monotonic_ns();
    int fd = (int)syscall(SYS_perf_event_open, attr, 0, -1, -1, 0);
    if (fd < 0) {
        print_message("needs perf events\n");
        skip();
    }
    assert_true(perf_ring_map(&ring, fd, attr, 256 << 10));
    ioctl(fd, PERF_EVENT_IOC_ID, &id);
    char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *(volatile char *)page = 1;
    perf_ring_refresh(&ring);
    unsigned faults = 0, mappings = 0;
    for (uint64_t after_ns = monotonic_ns(); ring.next_ns != UINT64_MAX;
         perf_ring_pop(&ring, false)) {
        struct bytes bytes = perf_ring_peek(&ring, spare);
        struct perf_record record;
        assert_true(perf_record_parse(attr, bytes, &record));
        assert_int_equal(record.tid, getpid());
        assert_int_equal(record.id, id);
        assert_int_equal(perf_record_field(attr, bytes, PERF_SAMPLE_ID), id);
        assert_int_equal(record.time_ns, ring.next_ns);
        assert_in_range(record.time_ns, before_ns, after_ns);
        if (record.type != PERF_RECORD_SAMPLE) {
            mappings +=
                record.mapping.file.start == (uintptr_t)page && record.mapping.is_executable;
            assert_string_equal(record.mapping.file.path, "//anon");
        } else if (record.sample.address == (uintptr_t)page) {
            faults++;
            check_fault(attr, &record);
            check_cut_copies(attr, bytes);
        }
    }
    assert_int_equal(faults, 1);
    assert_int_equal(mappings, 1);
    munmap(page, getpagesize());
    perf_ring_unmap(&ring);
    close(fd);
}

static void fields_are_found_whichever_others_are_there(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int i = 0; i < 100; i++) {
        struct perf_event_attr attr = random_attributes(random);
        check_attributes(&attr);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_are_found_whichever_others_are_there)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
