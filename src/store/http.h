/* HTTP(S) POST requests to one server, through libcurl, which is loaded on first use.
 *
 * 1. Only the server sees the credentials and the profiles. Redirects are not followed, plain HTTP
 *    never goes through a proxy, and HTTPS passes through one only as a tunnel.
 * 2. No error holds the credentials.
 */
#pragma once

#include "store/destination.h"

/* The options' headers must outlive it. It copies the rest. */
struct http *http_new(const struct destination_options *options, GError **error);
void http_free(struct http *http);

/* Returns the answer's body if it is a success. Status 413 is ERROR_TOO_LARGE. */
GString *http_post(struct http *http, const char *url, struct bytes body, GError **error);

struct http_exchange {
    const char *content_type;
    bool is_gzipped;
    struct bytes body;
    /* Filled in. Each is 0 if the server gave none. */
    long status;
    int64_t retry_after_s;
};

/* Likewise, for any type of body. */
GString *http_exchange(struct http *http, const char *url, struct http_exchange *exchange,
                       GError **error);

struct http_field {
    const char *name;
    struct bytes value;
    bool is_file;
};

/* Likewise, for a multipart form. */
GString *http_post_form(struct http *http, const char *url, const struct http_field *fields,
                        size_t count, GError **error);

/* As much of the start of an answer as suits a message. The caller frees it. */
char *http_quote(struct bytes answer);
