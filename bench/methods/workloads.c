/* Usage: workloads javascript|png|jpeg
 * Runs real libraries, built from Debian's sources with and without frame pointers, and prints the
 * CPU time in milliseconds.
 */
#include <duktape.h>
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SIDE = 768, CHANNELS = 3, IMAGE_SIZE = SIDE * SIDE * CHANNELS };

static const char script[] = "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }"
                             "var sum = fib(24), seen = {};"
                             "for (var i = 0; i < 400000; i++) sum = (sum * 31 + i) % 65521;"
                             "for (i = 0; i < 40000; i++) seen['key' + i % 500] = [i, sum];";

static struct {
    unsigned char bytes[2 * IMAGE_SIZE];
    int size;
} file;

static void append(void *context, void *data, int size)
{
    (void)context;
    memcpy(file.bytes + file.size, data, size);
    file.size += size;
}

static int encode_and_decode(int as_png)
{
    static unsigned char image[IMAGE_SIZE];
    for (int i = 0; i < IMAGE_SIZE; i++)
        image[i] = i % (SIDE * CHANNELS) / 9 + i / (SIDE * CHANNELS) % 61 * (i % 7 == 0);
    for (int rounds = as_png ? 1 : 3; rounds > 0; rounds--) {
        file.size = 0;
        if (as_png)
            stbi_write_png_to_func(append, NULL, SIDE, SIDE, CHANNELS, image, 0);
        else
            stbi_write_jpg_to_func(append, NULL, SIDE, SIDE, CHANNELS, image, 90);
        int width, height, channels;
        unsigned char *decoded =
            stbi_load_from_memory(file.bytes, file.size, &width, &height, &channels, 0);
        if (!decoded)
            return 1;
        stbi_image_free(decoded);
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    int failed = strcmp(argv[1], "javascript") == 0
                     ? duk_peval_string(duk_create_heap_default(), script)
                     : encode_and_decode(strcmp(argv[1], "png") == 0);
    printf("%.3f\n", 1000.0 * (double)clock() / CLOCKS_PER_SEC);
    return failed;
}
