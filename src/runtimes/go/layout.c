/* Searches a Go program's data for its description of a g, its wait reasons and its list of gs. */
#include "runtimes/go/layout.h"

#include "runtimes/go/table/step.h"

enum { CHUNK_WORDS = 8192, OVERLAP_WORDS = 2, LONGEST_NAME = 63 };

struct image {
    const struct elf *elf;
    uint64_t bias;
    const struct memory *memory;
    struct go_layout *layout;
    uint64_t wanted; /* the address of the text that a search is after */
};

static bool read_image(const struct image *image, uint64_t address, void *out, size_t size)
{
    return image->memory->read(image->memory->context, address, out, size);
}

/* `words` has the one at `address`, and OVERLAP_WORDS more. */
typedef bool match_fn(struct image *image, uint64_t address, const uint64_t *words);

/* Only memory has what the loader relocated. The rest is quicker to read from the file. */
static bool search_segment(struct image *image, const Elf64_Phdr *segment, match_fn *match)
{
    static uint64_t words[CHUNK_WORDS + OVERLAP_WORDS];
    uint64_t start = image->bias + segment->p_vaddr, end = start + segment->p_memsz;
    for (uint64_t at = (start + 7) & -8ULL; at < end; at += CHUNK_WORDS * sizeof *words) {
        size_t size = MIN(sizeof words, end - at);
        memset(words, 0, sizeof words);
        if (segment->p_flags & PF_W
                ? !read_image(image, at, words, size)
                : !bytes_copy(usp_elf_bytes_at(image->elf, at - image->bias), 0, words, size))
            return false;
        for (size_t i = 0; i < MIN(CHUNK_WORDS, size / sizeof *words); i++)
            if (words[i] && match(image, at + i * sizeof *words, words + i))
                return true;
    }
    return false;
}

static bool search(struct image *image, uint32_t flags, match_fn *match)
{
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(image->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & flags) &&
            search_segment(image, &segment, match))
            return true;
    return false;
}

/* Searches for what points to `text`, trying each of the first few places that have it. */
static bool search_for_text(struct image *image, struct bytes text, match_fn *match)
{
    int tries = 4;
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(image->elf, i, &segment); i++) {
        struct bytes all = usp_elf_segment_bytes(image->elf, &segment), rest = all;
        const uint8_t *found;
        while (segment.p_type == PT_LOAD && rest.size &&
               (found = memmem(rest.data, rest.size, text.data, text.size)) && tries-- > 0) {
            image->wanted = image->bias + segment.p_vaddr + (found - all.data);
            if (search(image, PF_R, match))
                return true;
            rest = bytes_from(all, found - all.data + 1);
        }
    }
    return false;
}

/* A name is a byte of flags, its length and its text. */
struct struct_field {
    uint64_t name, type, offset;
};

static bool read_field(const struct image *image, uint64_t address, char *name, uint32_t *offset)
{
    struct struct_field field;
    uint8_t head[2];
    if (!read_image(image, address, &field, sizeof field) || field.offset > GO_MAX_G_BYTES - 8 ||
        !read_image(image, field.name, head, sizeof head) || head[1] > LONGEST_NAME ||
        !read_image(image, field.name + sizeof head, name, head[1]))
        return false;
    name[head[1]] = '\0';
    *offset = field.offset;
    return true;
}

/* The fields that we need lie on both sides of `atomicstatus`. */
static bool match_fields(struct image *image, uint64_t address, const uint64_t *words)
{
    enum { FIELDS_BEFORE = 12, FIELDS_AFTER = 64 };
    if (words[0] != image->wanted)
        return false;
    struct go_layout *layout = image->layout;
    uint32_t sched = 0, after_sched = 0;
    const struct {
        const char *name;
        uint32_t *offset;
    } wanted[] = {{"sched", &sched},          {"syscallsp", &after_sched},
                  {"goid", &layout->id},      {"atomicstatus", &layout->status},
                  {"gopc", &layout->creator}, {"waitreason", &layout->wait_reason},
                  {"startpc", &layout->entry}};
    unsigned found = 0, all = (1U << G_N_ELEMENTS(wanted)) - 1;
    for (int i = -FIELDS_BEFORE; i < FIELDS_AFTER && found != all; i++) {
        char name[LONGEST_NAME + 1];
        uint32_t offset;
        if (!read_field(image, address + i * sizeof(struct struct_field), name, &offset))
            continue;
        for (size_t j = 0; j < G_N_ELEMENTS(wanted); j++) {
            if (g_str_equal(name, wanted[j].name)) {
                *wanted[j].offset = offset;
                layout->size = MAX(layout->size, offset + 8);
                found |= 1U << j;
            }
        }
    }
    layout->saved_fp = after_sched - 8;
    return found == all && sched == GO_G_SAVED_SP && after_sched > GO_G_SELF + 16;
}

static const char known_reason[] = "chan receive (nil chan)";

/* An array of strings, of which only the first is empty. */
static bool match_wait_reasons(struct image *image, uint64_t address, const uint64_t *words)
{
    if (words[0] != image->wanted || words[1] != sizeof known_reason - 1)
        return false;
    struct {
        uint64_t text, size;
    } string = {words[0], words[1]};
    for (int i = 0; i < GO_MAX_WAIT_REASONS && string.size; i++)
        if (!read_image(image, address -= sizeof string, &string, sizeof string))
            return false;
    if (string.size)
        return false;
    char text[LONGEST_NAME + 1];
    for (int i = 1;
         i < GO_MAX_WAIT_REASONS &&
         read_image(image, address + i * sizeof string, &string, sizeof string) &&
         string.size <= LONGEST_NAME && read_image(image, string.text, text, string.size);
         i++) {
        text[string.size] = '\0';
        image->layout->wait_reasons[i] = g_intern_string(text);
    }
    return true;
}

/* A g's saved registers point back to it. */
static bool holds_g(const struct memory *memory, uint64_t address)
{
    uint64_t g, self;
    return memory->read(memory->context, address, &g, sizeof g) && g &&
           memory->read(memory->context, g + GO_G_SELF, &self, sizeof self) && self == g;
}

/* The runtime also keeps that slice's pointer alone, beside unrelated words. */
static bool match_all_gs(struct image *image, uint64_t address, const uint64_t *words)
{
    uint64_t array = words[0], length = words[1], capacity = words[2];
    image->layout->all_gs = address;
    return array % 8 == 0 && length && length <= capacity && capacity <= 2 * length + 8 &&
           capacity <= UINT32_MAX && holds_g(image->memory, array) &&
           holds_g(image->memory, array + 8 * (length - 1));
}

bool go_find_layout(struct go_layout *layout, const struct runtime_module *module,
                    const struct memory *memory)
{
    static const char field[] = "\0\14atomicstatus";
    struct image image = {&module->binary->elf, module->bias, memory, .layout = layout};
    *layout = (struct go_layout){0};
    return search_for_text(&image, (struct bytes){(const uint8_t *)field, sizeof field - 1},
                           match_fields) &&
           search_for_text(&image,
                           (struct bytes){(const uint8_t *)known_reason, sizeof known_reason - 1},
                           match_wait_reasons) &&
           search(&image, PF_W, match_all_gs);
}
