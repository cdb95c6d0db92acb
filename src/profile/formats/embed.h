/* The viewer's files, which the build bundles into the folder VIEWER_BUNDLES. */
#pragma once

/* Defines `name` as the text of `file`. */
#define EMBED_TEXT(name, file)                                                                     \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" VIEWER_BUNDLES "/" file "\"\n.byte 0\n" \
            ".popsection");                                                                        \
    extern const char name[] __attribute__((visibility("hidden"))) /* NOLINT: it is a name */
