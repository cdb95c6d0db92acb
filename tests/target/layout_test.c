/* Layouts against a page-by-page model, and the care that binaries are opened with. */
#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

#include "support/test.h"
#include "target/layout.h"

enum { PAGE = 4096, PAGES = 64 };

static void a_new_mapping_replaces_exactly_what_it_covers(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct layout *layout = layout_new(0, 0);
    struct {
        uint64_t inode, offset;
    } model[PAGES] = {{0}};
    for (uint64_t inode = 1; inode < 2000; inode++) {
        uint64_t first = g_rand_int_range(random, 0, PAGES - 8),
                 count = g_rand_int_range(random, 1, 9);
        layout_map(layout,
                   &(struct mapped_file){first * PAGE, (first + count) * PAGE, 0, 1, inode, "/file",
                                         0, false},
                   NULL);
        for (uint64_t i = 0; i < count; i++) {
            model[first + i].inode = inode;
            model[first + i].offset = i * PAGE;
        }
        for (uint64_t page = 0; page < PAGES; page++) {
            const struct mapping *found = layout_find(layout, page * PAGE);
            assert_int_equal(found ? found->inode : 0, model[page].inode);
            assert_int_equal(found ? found->offset + page * PAGE - found->start : 0,
                             model[page].offset);
        }
    }
    layout_unref(layout);
}

static void loading_finds_our_code_and_then_changes_nothing(void **state)
{
    (void)state;
    struct binaries *binaries = binaries_new();
    struct layout *layout = layout_new(0, 0);
    assert_true(layout_load(layout, binaries, getpid(), NULL));
    const struct mapping *mapping = layout_find(layout, (uintptr_t)layout_load);
    assert_ptr_equal(mapping->binary, layout->program);
    assert_memory_equal(
        usp_elf_bytes_at(&mapping->binary->elf, (uintptr_t)layout_load - mapping->bias).data,
        (const void *)layout_load, 16);
    uint64_t generation = layout->generation;
    assert_true(layout_load(layout, binaries, getpid(), NULL));
    assert_int_equal(layout->generation, generation);
    layout_unref(layout);
    binaries_free(binaries);
}

static void a_file_with_another_inode_is_not_taken(void **state)
{
    (void)state;
    struct binaries *binaries = binaries_new();
    struct stat status;
    assert_int_equal(stat("/bin/sh", &status), 0);
    struct mapped_file file = {.device = status.st_dev, .inode = status.st_ino, .path = "/bin/sh"};
    assert_non_null(binaries_find(binaries, getpid(), &file));
    file.inode = UINT64_MAX;
    assert_null(binaries_find(binaries, getpid(), &file));
    binaries_free(binaries);
}

static void links_stay_inside_the_root_and_pipes_are_not_opened(void **state)
{
    (void)state;
    g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
    int root = open(directory, O_PATH);
    struct stat status;
    assert_int_equal(symlinkat("/bin/sh", root, "link"), 0);
    assert_int_equal(mkfifoat(root, "pipe", 0600), 0);
    assert_int_equal(open_regular_file(root, "/link", &status), -1);
    assert_int_equal(open_regular_file(root, "../../../../bin/sh", &status), -1);
    assert_int_equal(open_regular_file(root, "/pipe", &status), -1);
    unlinkat(root, "link", 0);
    unlinkat(root, "pipe", 0);
    close(root);
    g_rmdir(directory);
}

static void a_file_that_shrinks_reads_as_zeros(void **state)
{
    (void)state;
    g_autofree char *contents = NULL, *path = NULL;
    size_t size;
    int fd = g_file_open_tmp(NULL, &path, NULL);
    assert_true(g_file_get_contents("/bin/sh", &contents, &size, NULL));
    assert_int_equal(write(fd, contents, size), size);
    struct binary *binary = binary_open(path, NULL);
    assert_true(binary_is_intact(binary));
    assert_int_equal(ftruncate(fd, 0), 0);
    assert_int_equal(binary->elf.file.data[1], 0);
    assert_false(binary_is_intact(binary));
    binary_unref(binary);
    close(fd);
    g_unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_mapping_replaces_exactly_what_it_covers),
        cmocka_unit_test(loading_finds_our_code_and_then_changes_nothing),
        cmocka_unit_test(a_file_with_another_inode_is_not_taken),
        cmocka_unit_test(links_stay_inside_the_root_and_pipes_are_not_opened),
        cmocka_unit_test(a_file_that_shrinks_reads_as_zeros),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
