/* libcurl, by way of dlopen. */
#include "store/http.h"

#define CURL_DISABLE_TYPECHECK /* which would make macros of the functions that we look up */
#include <curl/curl.h>
#include <dlfcn.h>
#include <signal.h>

#include "store/wire.h"

enum { CONNECT_TIMEOUT_S = 10, SILENCE_TIMEOUT_S = 300, QUOTE_LIMIT = 300 };

#define NO_PROXY_URL "^http:|^https://(localhost|127\\.[0-9.]+|\\[::1\\])([:/]|$)"

struct libcurl {
    __typeof__(curl_easy_init) *easy_init;
    __typeof__(curl_easy_setopt) *easy_setopt;
    __typeof__(curl_easy_getinfo) *easy_getinfo;
    __typeof__(curl_easy_perform) *easy_perform;
    __typeof__(curl_easy_strerror) *easy_strerror;
    __typeof__(curl_easy_cleanup) *easy_cleanup;
    __typeof__(curl_mime_init) *mime_init;
    __typeof__(curl_mime_addpart) *mime_addpart;
    __typeof__(curl_mime_name) *mime_name;
    __typeof__(curl_mime_filename) *mime_filename;
    __typeof__(curl_mime_data) *mime_data;
    __typeof__(curl_mime_free) *mime_free;
};

struct http {
    struct libcurl lib;
    CURL *curl;
    const GPtrArray *headers;
    GError *refusal; /* of the first setting that libcurl did not take */
    char problem[CURL_ERROR_SIZE];
};

static bool load_libcurl(struct libcurl *lib, GError **error)
{
#define FIND(name) (lib->name = dlsym(library, "curl_" #name))
    void *library = dlopen("libcurl.so.4", RTLD_LAZY | RTLD_LOCAL);
    if (library && FIND(easy_init) && FIND(easy_setopt) && FIND(easy_getinfo) &&
        FIND(easy_perform) && FIND(easy_strerror) && FIND(easy_cleanup) && FIND(mime_init) &&
        FIND(mime_addpart) && FIND(mime_name) && FIND(mime_filename) && FIND(mime_data) &&
        FIND(mime_free))
        return true;
    return fail_with(error, ERROR_UNSUPPORTED, "reaching a server needs libcurl 7.56 or later: %s",
                     dlerror());
#undef FIND
}

static void check(struct http *http, const char *setting, CURLcode result)
{
    if (result != CURLE_OK && !http->refusal)
        g_set_error(&http->refusal, COMMAND_ERROR, ERROR_UNSUPPORTED, "libcurl refused %s: %s",
                    setting, http->lib.easy_strerror(result));
}

#define SET(http, option, value) \
    check(http, #option, (http)->lib.easy_setopt((http)->curl, option, value))

static bool all_is_set(struct http *http, GError **error)
{
    if (!http->refusal)
        return true;
    g_propagate_error(error, g_steal_pointer(&http->refusal));
    return false;
}

static size_t receive(const char *data, size_t size, size_t count, void *answer)
{
    g_string_append_len(answer, data, size * count);
    return size * count;
}

static int is_cancelled(void *flag, G_GNUC_UNUSED curl_off_t to_receive,
                        G_GNUC_UNUSED curl_off_t received, G_GNUC_UNUSED curl_off_t to_send,
                        G_GNUC_UNUSED curl_off_t sent)
{
    return g_atomic_int_get((const int *)flag);
}

/* A server sends nothing until it has the whole response, so an interactive query has no timeout.
 * An agent needs one, so that it can retry. */
static void set_timeouts(struct http *http, const int *cancelled)
{
    SET(http, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    SET(http, CURLOPT_TCP_KEEPALIVE, 1L);
    if (!cancelled)
        return;
    SET(http, CURLOPT_LOW_SPEED_LIMIT, 1L);
    SET(http, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_TIMEOUT_S);
    SET(http, CURLOPT_NOPROGRESS, 0L);
    SET(http, CURLOPT_XFERINFOFUNCTION, is_cancelled);
    SET(http, CURLOPT_XFERINFODATA, cancelled);
}

static void set_trust(struct http *http, const struct destination_options *options)
{
    SET(http, CURLOPT_USERPWD, options->credentials);
    if (g_regex_match_simple(NO_PROXY_URL, options->location, G_REGEX_CASELESS, 0))
        SET(http, CURLOPT_PROXY, "");
    if (!options->ca_file)
        return;
    SET(http, CURLOPT_CAINFO, options->ca_file);
    /* Or libcurl would also trust the system's CA directory. Some TLS backends have none. */
    CURLcode result = http->lib.easy_setopt(http->curl, CURLOPT_CAPATH, NULL);
    check(http, "CURLOPT_CAPATH", result == CURLE_NOT_BUILT_IN ? CURLE_OK : result);
}

struct http *http_new(const struct destination_options *options, GError **error)
{
    g_autofree struct http *http = g_new0(struct http, 1);
    if (!load_libcurl(&http->lib, error))
        return NULL;
    http->headers = options->headers;
    http->curl = http->lib.easy_init();
    if (!http->curl) {
        g_set_error(error, COMMAND_ERROR, ERROR_UNSUPPORTED, "libcurl could not start");
        return NULL;
    }
    SET(http, CURLOPT_NOSIGNAL, 1L);
    SET(http, CURLOPT_ERRORBUFFER, http->problem);
    SET(http, CURLOPT_WRITEFUNCTION, receive);
    SET(http, CURLOPT_USERAGENT, "unspool");
    set_timeouts(http, options->cancelled);
    set_trust(http, options);
    if (all_is_set(http, error))
        return g_steal_pointer(&http);
    http->lib.easy_cleanup(http->curl);
    return NULL;
}

void http_free(struct http *http)
{
    http->lib.easy_cleanup(http->curl);
    g_free(http);
}

char *http_quote(struct bytes answer)
{
    GString *quote = g_string_new(NULL);
    for (size_t i = 0; i < MIN(answer.size, QUOTE_LIMIT); i++)
        g_string_append_c(quote, g_ascii_isprint(answer.data[i]) ? (char)answer.data[i] : ' ');
    return g_strstrip(g_string_free(quote, false));
}

static bool check_status(long status, const GString *answer, GError **error)
{
    if (status / 100 == 2)
        return true;
    g_autofree char *quote = http_quote(bytes_of(answer));
    if (status == 401 || strstr(quote, "Authentication failed"))
        return fail_with(
            error, ERROR_DENIED,
            "the server wants another user or password; give them with --credentials FILE");
    if (status == 413)
        return fail_with(error, ERROR_TOO_LARGE,
                         "the server or a proxy finds the request too large");
    if (status / 100 == 3)
        return fail_with(error, ERROR_INVALID, "the server redirects; give its final address");
    return fail_with(error, ERROR_UNAVAILABLE, "the server answered %ld: %s", status, quote);
}

/* With CURLOPT_NOSIGNAL, which threads need, a TLS library may raise SIGPIPE if the peer closes. */
static CURLcode perform_without_sigpipe(struct http *http)
{
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    CURLcode result = http->lib.easy_perform(http->curl);
    sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

/* Sends the body that has been set. */
static GString *send_request(struct http *http, const char *url, struct http_exchange *exchange,
                             GError **error)
{
    g_autoptr(GString) answer = g_string_new(NULL);
    g_autofree char *type = g_strconcat("Content-Type: ", exchange->content_type, NULL);
    /* Without the first, libcurl waits for "100 Continue" before a large body. */
    char *own[] = {"Expect:", type, "Content-Encoding: gzip"};
    size_t own_count = 2 + exchange->is_gzipped;
    size_t count = own_count + (http->headers ? http->headers->len : 0);
    g_autofree struct curl_slist *headers = g_new(struct curl_slist, count);
    for (size_t i = 0; i < count; i++)
        headers[i] =
            (struct curl_slist){i < own_count ? own[i] : http->headers->pdata[i - own_count],
                                i + 1 < count ? &headers[i + 1] : NULL};
    SET(http, CURLOPT_URL, url);
    SET(http, CURLOPT_HTTPHEADER, headers);
    SET(http, CURLOPT_WRITEDATA, answer);
    if (!all_is_set(http, error))
        return NULL;
    *http->problem = '\0';
    CURLcode result = perform_without_sigpipe(http);
    long status = 0;
    http->lib.easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    /* A proxy may refuse a body and hang up while we are still sending it. */
    if (result == CURLE_OK || status == 413) {
        curl_off_t retry_after = 0;
        http->lib.easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &retry_after);
        exchange->status = status;
        exchange->retry_after_s = retry_after;
        return check_status(status, answer, error) ? g_steal_pointer(&answer) : NULL;
    }
    g_set_error_literal(error, COMMAND_ERROR, ERROR_UNAVAILABLE,
                        result == CURLE_ABORTED_BY_CALLBACK ? "the server did not answer in time"
                        : *http->problem                    ? http->problem
                                                            : http->lib.easy_strerror(result));
    return NULL;
}

GString *http_exchange(struct http *http, const char *url, struct http_exchange *exchange,
                       GError **error)
{
    SET(http, CURLOPT_POSTFIELDS, exchange->body.data);
    SET(http, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)exchange->body.size);
    return send_request(http, url, exchange, error);
}

GString *http_post(struct http *http, const char *url, struct bytes body, GError **error)
{
    struct http_exchange exchange = {.content_type = "application/octet-stream", .body = body};
    return http_exchange(http, url, &exchange, error);
}

GString *http_post_form(struct http *http, const char *url, const struct http_field *fields,
                        size_t count, GError **error)
{
    const struct libcurl *lib = &http->lib;
    curl_mime *form = lib->mime_init(http->curl);
    for (const struct http_field *field = fields; field < fields + count; field++) {
        curl_mimepart *part = lib->mime_addpart(form);
        const char *name = field->name;
        check(http, name, lib->mime_name(part, name));
        check(http, name, lib->mime_filename(part, field->is_file ? name : NULL));
        check(http, name, lib->mime_data(part, (const char *)field->value.data, field->value.size));
    }
    SET(http, CURLOPT_MIMEPOST, form);
    GString *answer = send_request(
        http, url, &(struct http_exchange){.content_type = "multipart/form-data"}, error);
    lib->mime_free(form);
    return answer;
}
