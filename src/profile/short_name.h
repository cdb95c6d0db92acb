/* Shorter names, for where a C++, Rust or Java signature would bury the function. */
#pragma once

/* A long name without its return type, parameters, template arguments and Rust trait, as in
 * "app::Server<…>::serve". Any other name is copied as it is. The caller frees it. */
char *short_name(const char *name);
