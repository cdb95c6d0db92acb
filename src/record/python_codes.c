/* Keeps code in two generations, so that samples still in a ring outlive a trim. */
#include "record/python_codes.h"

#include <glib.h>
#ifdef UNSPOOL_BPF
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#endif

#include "runtimes/python.h"

enum { GENERATION_BYTES = 16 << 20 };

struct known_code {
    uint64_t id;
    char *function, *file;
    int32_t first_line;
    uint32_t last_instruction, last_line; /* outer frames stay at one call for many samples */
    size_t lines_size;
    uint8_t lines[];
};

struct python_codes {
    GHashTable *young, *old; /* struct known_code, by id */
    size_t young_bytes;
    struct ring_buffer *ring;
    int programs;
    int sent; /* the kernel's map of the ids that it need not send again */
};

static void free_code(void *data)
{
    struct known_code *code = data;
    g_free(code->function);
    g_free(code->file);
    g_free(code);
}

static GHashTable *new_generation(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_code);
}

struct python_codes *python_codes_new(void)
{
    struct python_codes codes = {.young = new_generation(), .old = new_generation()};
    return g_memdup2(&codes, sizeof codes);
}

void python_codes_free(struct python_codes *codes)
{
    python_codes_use_bpf(codes, NULL);
    g_hash_table_unref(codes->young);
    g_hash_table_unref(codes->old);
    g_free(codes);
}

static char *decode_text(const struct python_code *code, size_t size, enum python_part part)
{
    GString *text = g_string_new(NULL);
    unsigned width = code->parts[part].width;
    struct reader characters = reader_over(usp_python_code_part(code, size, part));
    while (width && width <= sizeof(gunichar) && characters.left >= width) {
        gunichar character = read_unsigned(&characters, width);
        /* Python holds a path's bytes that are not UTF-8 as surrogates. */
        g_string_append_unichar(text,
                                character && g_unichar_validate(character) ? character : 0xfffd);
    }
    return g_string_free(text, false);
}

void python_codes_add(struct python_codes *codes, const struct python_code *code, size_t size)
{
    if (size < offsetof(struct python_code, words) ||
        g_hash_table_contains(codes->young, &code->id))
        return;
    struct bytes lines = usp_python_code_part(code, size, PYTHON_LINES);
    struct known_code *known = g_malloc(sizeof *known + lines.size);
    *known = (struct known_code){.id = code->id,
                                 .function = decode_text(code, size, PYTHON_NAME),
                                 .file = decode_text(code, size, PYTHON_FILE),
                                 .first_line = code->first_line,
                                 .last_instruction = UINT32_MAX,
                                 .lines_size = lines.size};
    bytes_copy(lines, 0, known->lines, lines.size);
    g_hash_table_insert(codes->young, &known->id, known);
    codes->young_bytes += sizeof *known + size;
}

#ifdef UNSPOOL_BPF
static int take_code(void *codes, void *code, size_t size)
{
    python_codes_add(codes, code, size);
    return 0;
}

static void read_ring(struct python_codes *codes)
{
    if (codes->ring)
        ring_buffer__consume(codes->ring);
}

static void ask_again(struct python_codes *codes, const uint64_t *id)
{
    if (codes->ring)
        bpf_map_delete_elem(codes->sent, id);
}

void python_codes_add_program(struct python_codes *codes, uint64_t key,
                              const struct python_process *process)
{
    if (codes->ring)
        bpf_map_update_elem(codes->programs, &key, process, BPF_NOEXIST);
}

bool python_codes_use_bpf(struct python_codes *codes, struct bpf_object *object)
{
    read_ring(codes);
    g_clear_pointer(&codes->ring, ring_buffer__free);
    if (!object)
        return true;
    codes->programs = bpf_object__find_map_fd_by_name(object, "python_programs");
    codes->sent = bpf_object__find_map_fd_by_name(object, "python_sent");
    codes->ring = ring_buffer__new(bpf_object__find_map_fd_by_name(object, "python_ring"),
                                   take_code, codes, NULL);
    return codes->ring != NULL;
}
#else
#define read_ring(codes)     ((void)(codes))
#define ask_again(codes, id) ((void)(id))

void python_codes_add_program(struct python_codes *codes, uint64_t key,
                              const struct python_process *process)
{
    (void)codes, (void)key, (void)process;
}

bool python_codes_use_bpf(struct python_codes *codes, struct bpf_object *object)
{
    (void)codes;
    return !object;
}
#endif

static struct known_code *look_up(struct python_codes *codes, uint64_t id)
{
    struct known_code *code = g_hash_table_lookup(codes->young, &id);
    if (!code && id) {
        read_ring(codes);
        code = g_hash_table_lookup(codes->young, &id);
    }
    return code ? code : g_hash_table_lookup(codes->old, &id);
}

bool python_codes_find(struct python_codes *codes, const struct python_frame *frame,
                       struct python_place *place)
{
    struct known_code *code = look_up(codes, frame->code);
    if (!code)
        return false;
    if (code->last_instruction != frame->instruction) {
        code->last_instruction = frame->instruction;
        code->last_line = usp_python_line((struct bytes){code->lines, code->lines_size},
                                          code->first_line, frame->instruction);
    }
    *place = (struct python_place){code->function, code->file, code->last_line};
    return true;
}

void python_codes_trim(struct python_codes *codes)
{
    if (codes->young_bytes < GENERATION_BYTES)
        return;
    g_hash_table_unref(codes->old);
    codes->old = codes->young;
    codes->young = new_generation();
    codes->young_bytes = 0;
    GHashTableIter iterator;
    void *id;
    for (g_hash_table_iter_init(&iterator, codes->old);
         g_hash_table_iter_next(&iterator, &id, NULL);)
        ask_again(codes, id);
}
