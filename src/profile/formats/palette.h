/* What each colour means, in the SVG and in the page. */
#pragma once

/* The kinds of frame come first, in the order of enum frame_kind. */
enum colour_name {
    COLOUR_PROGRAM,
    COLOUR_LIBRARY,
    COLOUR_KERNEL,
    COLOUR_INTERPRETED,
    COLOUR_JIT,
    COLOUR_INLINED,
    COLOUR_TRUNCATED,
    COLOUR_PROCESS,
    COLOUR_GREW,
    COLOUR_SHRANK,
    COLOUR_VANISHED,
    COLOUR_NOISE,
    COLOUR_MATCH,
};

struct colour {
    const char *key, *meaning;      /* for the page's script, and for the legend */
    int hue, saturation, lightness; /* on a light background */
};

static const struct colour palette[] = {
    [COLOUR_PROGRAM] = {"program", "program", 28, 92, 72},
    [COLOUR_LIBRARY] = {"library", "library", 48, 80, 70},
    [COLOUR_KERNEL] = {"kernel", "kernel", 208, 70, 76},
    [COLOUR_INTERPRETED] = {"interpreted", "interpreted", 112, 45, 72},
    [COLOUR_JIT] = {"jit", "JIT", 275, 60, 80},
    [COLOUR_INLINED] = {"inlined", "inlined", 178, 45, 74},
    [COLOUR_TRUNCATED] = {"truncated", "cut short", 355, 85, 76},
    [COLOUR_PROCESS] = {"process", "process", 220, 10, 82},
    [COLOUR_GREW] = {"grew", "grew", 5, 90, 68},
    [COLOUR_SHRANK] = {"shrank", "shrank", 212, 85, 68},
    [COLOUR_VANISHED] = {"vanished", "vanished", 262, 65, 74},
    [COLOUR_NOISE] = {"noise", "within noise", 220, 6, 86},
    [COLOUR_MATCH] = {"match", "matched", 315, 85, 74},
};
