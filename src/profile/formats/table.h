/* The parts that all tables for a terminal share. */
#pragma once

#include "profile/analysis.h"

/* The title, the summary and the notes, and then an empty line. */
void table_append_heading(const struct profile *profile, GString *out);

/* A share and a weight, in 17 columns and 2 spaces. */
void table_append_cost(const struct profile *profile, uint64_t weight, uint64_t whole,
                       GString *out);

/* Printable, and shortened if it is long. */
void table_append_function(const struct profile *profile, const struct profile_frame *frame,
                           GString *out);

/* The name of its file, or else a word in brackets for its kind of code, or else "". */
const char *table_binary(const struct profile *profile, const struct profile_frame *frame);

/* A line that counts the rows that are not shown, if there are any. */
void table_append_left_out(size_t count, GString *out);

enum table_order { TABLE_BY_SELF, TABLE_BY_TOTAL };

/* Sorts the array of struct function_cost. Appends a line of headings, and one for each of the
 * first `rows`. */
void table_append_functions(const struct paths *paths, GArray *functions, enum table_order order,
                            size_t rows, GString *out);

/* A line of headings, and the call tree. `subject` is what its nodes are, such as "calls". */
void table_append_tree(const struct profile *profile, const char *subject, GString *out);
