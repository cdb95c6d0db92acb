/* Build ids as text. A signal handler may use all of this. */
#pragma once

#include "image/bytes.h"

/* Linkers write 8 to 32 bytes. A longer id is cut to the maximum. */
enum { BUILD_ID_MAX = 64, BUILD_ID_TEXT_SIZE = 2 * BUILD_ID_MAX + 1 };

/* Writes lower-case hex digits and a NUL. Returns the number of digits. */
size_t usp_build_id_format(struct bytes id, char text[BUILD_ID_TEXT_SIZE]);

/* Reads `length` hex digits of either case into `buffer`. No bytes if they are not an id. */
struct bytes usp_build_id_parse(const char *text, size_t length, uint8_t buffer[BUILD_ID_MAX]);
