/* Names this process's frames from ELF symbol tables. See namer.h. */
#include "report/namer.h"

#include "capture/syscall.h"
#include "image/identity.h"

void usp_namer_release(struct namer *namer)
{
    namer->module = NULL;
    usp_close_module_file(&namer->file);
}

/* A program that crashes may be short of descriptors, and one that logs may fork. */
static void drop_descriptor(struct module_file *file)
{
    QUIET_SYSCALL(SYS_close, file->fd);
    file->fd = -1;
}

static void enter_module(struct namer *namer, const struct module_record *module, uint64_t pc)
{
    usp_namer_release(namer);
    namer->module = module;
    struct module loaded;
    /* The module of a stack id may be gone, and another may have its address. */
    if (namer->nameless || usp_module_number(pc) != module->number || !usp_module_find(pc, &loaded))
        usp_module_path(module, namer->path);
    else if (usp_open_module_file(&loaded, &namer->file, namer->path))
        drop_descriptor(&namer->file);
    else
        namer->file.elf = loaded.elf;
}

struct frame_label usp_name_frame(struct namer *namer, uint64_t word, uint32_t module)
{
    struct frame_label frame = {.pc = frame_word_pc(word)};
    const struct module_record *record = usp_module_record(module);
    uint64_t lookup_pc = frame_word_lookup_pc(word), bias;
    if (record) {
        if (record != namer->module)
            enter_module(namer, record, lookup_pc);
        bias = record->bias;
        frame.place.build_id = record->build_id;
        frame.place.layout_sum = record->layout_sum;
    } else {
        if (!namer->thorough)
            return frame;
        usp_namer_release(namer);
        if (!usp_open_file_at(lookup_pc, &namer->file, namer->path, &bias))
            return frame;
        drop_descriptor(&namer->file);
        frame.place.build_id = usp_elf_build_id(&namer->file.elf);
        frame.place.layout_sum = usp_elf_layout_sum(&namer->file.elf);
    }
    frame.place.path = bytes_of_string(namer->path);
    frame.place.address = lookup_pc - bias;
    struct elf_name name;
    if (usp_elf_name_at(&namer->file.elf, frame.place.address, &name)) {
        frame.symbol = (struct bytes){(const uint8_t *)name.text, name.length};
        frame.offset = frame.pc - bias - name.start;
    }
    return frame;
}
