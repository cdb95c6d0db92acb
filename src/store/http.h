/* HTTP(S) POST requests to one server, through libcurl, which is loaded on first use. */
#pragma once

#include "store/store.h"

enum { QUOTED_ANSWER_LIMIT = 300 };

/* Copies what it needs of the options' credentials, ca_file and cancelled. */
struct http *http_new(const struct store_options *options, GError **error);
void http_free(struct http *http);

/* Returns the answer's body if its status is 200. Redirects are not followed, so the credentials go
 * nowhere else. No error holds them. */
GString *http_post(struct http *http, const char *url, const char *content_type, struct bytes body,
                   GError **error);
