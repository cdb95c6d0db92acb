/* libcurl, by way of dlopen. */
#include "store/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <signal.h>

enum { CONNECT_TIMEOUT_S = 10, SILENCE_TIMEOUT_S = 300 };

#define LOOPBACK_URL "^https?://(localhost|127\\.[0-9.]+|\\[::1\\])([:/]|$)"

struct http {
    __typeof__(curl_easy_init) *init;
    CURLcode (*set)(CURL *, CURLoption, ...);
    CURLcode (*get)(CURL *, CURLINFO, ...);
    __typeof__(curl_easy_perform) *perform;
    __typeof__(curl_easy_strerror) *describe;
    __typeof__(curl_easy_cleanup) *cleanup;
    CURL *curl;
    char problem[CURL_ERROR_SIZE];
};

static size_t receive(const char *data, size_t size, size_t count, void *answer)
{
    g_string_append_len(answer, data, size * count);
    return size * count;
}

static int is_cancelled(void *flag, G_GNUC_UNUSED curl_off_t to_receive,
                        G_GNUC_UNUSED curl_off_t received, G_GNUC_UNUSED curl_off_t to_send,
                        G_GNUC_UNUSED curl_off_t sent)
{
    return flag && g_atomic_int_get((const int *)flag);
}

struct http *http_new(const struct store_options *options, GError **error)
{
    void *library = dlopen("libcurl.so.4", RTLD_LAZY | RTLD_LOCAL);
    if (!library) {
        g_set_error(error, STORE_ERROR, 0, "a store on a server needs libcurl: %s", dlerror());
        return NULL;
    }
    struct http *http = g_new0(struct http, 1);
    http->init = dlsym(library, "curl_easy_init");
    http->set = dlsym(library, "curl_easy_setopt");
    http->get = dlsym(library, "curl_easy_getinfo");
    http->perform = dlsym(library, "curl_easy_perform");
    http->describe = dlsym(library, "curl_easy_strerror");
    http->cleanup = dlsym(library, "curl_easy_cleanup");
    CURL *curl = http->curl = http->init();
    if (!curl) {
        g_set_error(error, STORE_ERROR, 0, "libcurl could not start");
        g_free(http);
        return NULL;
    }
    http->set(curl, CURLOPT_NOSIGNAL, 1L);
    http->set(curl, CURLOPT_ERRORBUFFER, http->problem);
    http->set(curl, CURLOPT_WRITEFUNCTION, receive);
    http->set(curl, CURLOPT_NOPROGRESS, 0L);
    http->set(curl, CURLOPT_XFERINFOFUNCTION, is_cancelled);
    http->set(curl, CURLOPT_XFERINFODATA, options->cancelled);
    http->set(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    http->set(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    http->set(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_TIMEOUT_S);
    http->set(curl, CURLOPT_USERAGENT, "unspool");
    if (options->credentials)
        http->set(curl, CURLOPT_USERPWD, options->credentials);
    if (options->ca_file) {
        http->set(curl, CURLOPT_CAINFO, options->ca_file);
        /* libcurl would go on trusting the system's folder of certificates as well. */
        http->set(curl, CURLOPT_CAPATH, NULL);
    }
    /* libcurl would send even these requests, password and all, to $http_proxy. */
    if (g_regex_match_simple(LOOPBACK_URL, options->location, G_REGEX_CASELESS, 0))
        http->set(curl, CURLOPT_PROXY, "");
    return http;
}

void http_free(struct http *http)
{
    http->cleanup(http->curl);
    g_free(http);
}

static void set_refusal(long status, const GString *answer, GError **error)
{
    if (status == 401 || strstr(answer->str, "Authentication failed")) {
        g_set_error(error, STORE_ERROR, 0,
                    "the server wants another user or password; give them with --credentials FILE");
        return;
    }
    size_t length = 0;
    while (length < QUOTED_ANSWER_LIMIT && g_ascii_isprint(answer->str[length]))
        length++;
    g_set_error(error, STORE_ERROR, 0, "the server answered %ld: %.*s", status, (int)length,
                answer->str);
}

/* With CURLOPT_NOSIGNAL, which threads need, a TLS library may raise it when a server goes away. */
static CURLcode perform_without_sigpipe(struct http *http)
{
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    CURLcode result = http->perform(http->curl);
    sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

GString *http_post(struct http *http, const char *url, const char *content_type, struct bytes body,
                   GError **error)
{
    g_autoptr(GString) answer = g_string_new(NULL);
    g_autofree char *type_header = g_strconcat("Content-Type: ", content_type, NULL);
    /* Without this one, libcurl waits for leave to send a large body. */
    struct curl_slist no_expect = {(char *)"Expect:", NULL};
    struct curl_slist headers = {type_header, &no_expect};
    CURL *curl = http->curl;
    http->set(curl, CURLOPT_URL, url);
    http->set(curl, CURLOPT_HTTPHEADER, &headers);
    http->set(curl, CURLOPT_POSTFIELDS, body.data);
    http->set(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    http->set(curl, CURLOPT_WRITEDATA, answer);
    CURLcode result = perform_without_sigpipe(http);
    http->set(curl, CURLOPT_HTTPHEADER, NULL);
    if (result == CURLE_ABORTED_BY_CALLBACK)
        g_strlcpy(http->problem, "the server did not answer in time", sizeof http->problem);
    if (result != CURLE_OK) {
        g_set_error_literal(error, STORE_ERROR, 0,
                            *http->problem ? http->problem : http->describe(result));
        return NULL;
    }
    long status = 0;
    http->get(curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200) {
        set_refusal(status, answer, error);
        return NULL;
    }
    return g_steal_pointer(&answer);
}
