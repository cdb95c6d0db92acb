/* Copies the segments that are never written back to their places in the file. */
#include "target/salvage.h"

#include "target/procfs.h"

enum { HEAD_BYTES = ELF_PAGE_BYTES };

/* Where the file's first bytes are mapped. 0 unless `file` is still mapped too. */
static uint64_t find_head(pid_t tid, const struct mapped_file *file)
{
    g_autofree char *maps = procfs_read(tid, "maps");
    struct mapped_file each;
    bool executable;
    uint64_t head = 0;
    for (char *rest = maps; procfs_next_mapping(&rest, &each, &executable);) {
        if (each.inode != file->inode || each.device != file->device)
            continue;
        head = each.offset == 0 ? each.start : head;
        if (each.start == file->start && each.offset == file->offset)
            return head;
    }
    return 0;
}

static bool is_wanted(const Elf64_Phdr *segment)
{
    return segment->p_type == PT_DYNAMIC ||
           (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W));
}

/* glibc's loader adds the bias to these. */
static void undo_relocation(uint8_t *entries, size_t size, size_t word_size, uint64_t bias)
{
    for (struct reader reader = reader_over((struct bytes){entries, size}); reader.left;) {
        uint64_t tag = read_unsigned(&reader, word_size), value = read_unsigned(&reader, word_size);
        bool is_table =
            tag == DT_SYMTAB || tag == DT_STRTAB || tag == DT_HASH || tag == DT_GNU_HASH;
        if (is_table && value >= bias && !reader.failed)
            memcpy(entries + size - reader.left - word_size, &(uint64_t){value - bias}, word_size);
    }
}

struct binary *binary_salvage(pid_t tid, const struct mapped_file *file, size_t most_bytes)
{
    uint8_t head[HEAD_BYTES];
    uint64_t head_address = find_head(tid, file), bias, size = sizeof head;
    struct elf elf;
    if (!head_address || !process_read(tid, head_address, head, sizeof head) ||
        usp_elf_open(&elf, (struct bytes){head, sizeof head}) ||
        !usp_elf_code_bias(&elf, file->start, file->end - file->start, file->offset, &bias))
        return NULL;
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(&elf, i, &segment); i++)
        if (is_wanted(&segment))
            size = MAX(size, MIN(segment.p_offset, most_bytes) + MIN(segment.p_filesz, most_bytes));
    if (size >= most_bytes)
        return NULL;

    g_autofree uint8_t *image = g_malloc0(size);
    for (size_t i = 0; usp_elf_segment(&elf, i, &segment); i++) {
        if (is_wanted(&segment) &&
            !process_read(tid, bias + segment.p_vaddr, image + segment.p_offset, segment.p_filesz))
            return NULL;
        if (segment.p_type == PT_DYNAMIC)
            undo_relocation(image + segment.p_offset, segment.p_filesz, elf_word_size(&elf), bias);
    }
    /* The section headers were not loaded. e_shoff is the third word after e_version. */
    memset(image + offsetof(Elf64_Ehdr, e_entry) + 2 * elf_word_size(&elf), 0, elf_word_size(&elf));
    g_autofree char *path = mapped_file_name(file);
    return find_head(tid, file) == head_address
               ? binary_from_bytes(path, (struct bytes){image, size})
               : NULL;
}
