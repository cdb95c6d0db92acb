/* gzip, through libdeflate. */
#include <libdeflate.h>

#include "profile/formats/codecs.h"
#include "profile/intake.h"

typedef struct libdeflate_decompressor Decompressor; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decompressor, libdeflate_free_decompressor)

bool gzip_recognize(struct bytes file)
{
    return file.size >= 2 && file.data[0] == 0x1f && file.data[1] == 0x8b;
}

/* A gzip file is a series of members. */
static enum libdeflate_result expand_members(struct bytes file, char *out, size_t room,
                                             size_t *size)
{
    g_autoptr(Decompressor) decompressor = libdeflate_alloc_decompressor();
    for (*size = 0; file.size;) {
        size_t taken, given;
        enum libdeflate_result result = libdeflate_gzip_decompress_ex(
            decompressor, file.data, file.size, out + *size, room - *size, &taken, &given);
        if (result != LIBDEFLATE_SUCCESS)
            return result;
        file = bytes_from(file, taken);
        *size += given;
    }
    return LIBDEFLATE_SUCCESS;
}

GBytes *gzip_expand(struct bytes file, GError **error)
{
    /* The size that the file states is wrong if it was cut, so guess, and grow the guess. */
    for (size_t room = 16 * file.size + 4096, size;; room *= 4) {
        room = MIN(room, MAX_FILE_SIZE);
        g_autofree char *out = g_try_malloc(room);
        if (!out) {
            intake_refuse(error, "there is not enough memory to expand it");
            return NULL;
        }
        enum libdeflate_result result = expand_members(file, out, room, &size);
        if (result == LIBDEFLATE_SUCCESS)
            return g_bytes_new_take(g_realloc(g_steal_pointer(&out), size), size);
        if (result != LIBDEFLATE_INSUFFICIENT_SPACE) {
            intake_refuse(error, "its gzip data is cut short or corrupt");
            return NULL;
        }
        if (room == MAX_FILE_SIZE) {
            intake_refuse(error, "it expands past the limit of %d MiB", MAX_FILE_SIZE >> 20);
            return NULL;
        }
    }
}

GBytes *gzip_compress(const char *data, size_t data_size)
{
    enum { LEVEL = 1 }; /* records are sorted, so a longer search finds little more */
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(LEVEL);
    size_t room = libdeflate_gzip_compress_bound(compressor, data_size);
    void *out = g_malloc(room);
    size_t size = libdeflate_gzip_compress(compressor, data, data_size, out, room);
    libdeflate_free_compressor(compressor);
    return g_bytes_new_take(g_realloc(out, size), size);
}
