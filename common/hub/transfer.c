#include "common/hub/transfer.h"

#include "common/base/environment.h"
#include "common/base/files.h"
#include "common/base/number.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/ticker.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Tries in a row that may get nowhere. */
enum { TRIES = 4 };

struct Connection {
    CURL *curl;
    char token[512];
    char cause[CURL_ERROR_SIZE];
};

static long seconds_from(const char *variable) {
    return (long)ceil(fmin(environment_seconds(variable, 10), 86400));
}

Connection *connection_open(const char *token, Error *error) {
    Connection *c = calloc(1, sizeof *c);
    if (c && (c->curl = curl_easy_init())) {
        snprintf(c->token, sizeof c->token, "%s", token);
        return c;
    }
    free(c);
    error_set(error, FAILURE, "cannot start libcurl");
    return NULL;
}

void connection_close(Connection *c) {
    if (c) curl_easy_cleanup(c->curl);
    free(c);
}

/* libcurl keeps the token from any other host that a redirect leads to. */
static void start_request(Connection *c, const char *url) {
    const char *authorities = ENVIRONMENT("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE");
    curl_easy_reset(c->curl);
    c->cause[0] = '\0';
    curl_easy_setopt(c->curl, CURLOPT_URL, url);
    curl_easy_setopt(c->curl, CURLOPT_ERRORBUFFER, c->cause);
    curl_easy_setopt(c->curl, CURLOPT_USERAGENT, "millrace/" MILLRACE_VERSION);
    curl_easy_setopt(c->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(c->curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(c->curl, CURLOPT_CONNECTTIMEOUT, 20L);
    if (authorities) curl_easy_setopt(c->curl, CURLOPT_CAINFO, authorities);
    if (!*c->token) return;
    curl_easy_setopt(c->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(c->curl, CURLOPT_XOAUTH2_BEARER, c->token);
}

static const char *cause_of(const Connection *c, CURLcode code) {
    return *c->cause ? c->cause : curl_easy_strerror(code);
}

typedef struct {
    Remote *remote;
    bool linked; /* the file lies on another host, and the hub has said all there is to say */
} Head;

static bool header_value(Bytes line, const char *name, Path *value) {
    if (line.size < strlen(name) || strncasecmp(line.data, name, strlen(name)) != 0) return false;
    const Bytes rest = text_trim(bytes_after(line, strlen(name)));
    *value = path_format("%.*s", (int)rest.size, rest.data);
    return true;
}

/* Letters and digits only, which also drops an etag's quotes. */
static void keep_name(char *to, size_t room, const char *value) {
    size_t size = 0;
    for (value += strncmp(value, "W/", 2) == 0 ? 2 : 0; *value && size + 1 < room; value++)
        if (isalnum((unsigned char)*value) || *value == '-') to[size++] = *value;
    to[size] = '\0';
}

static size_t take_header(char *data, size_t one, size_t size, void *argument) {
    (void)one;
    Head *head = argument;
    Remote *remote = head->remote;
    const Bytes line = {data, size};
    Path value;
    if (header_value(line, "x-repo-commit:", &value))
        keep_name(remote->commit, sizeof remote->commit, value.text);
    if (header_value(line, "x-linked-size:", &value) && !text_to_integer(value.text, &remote->size))
        remote->size = -1;
    const bool linked = header_value(line, "x-linked-etag:", &value);
    if (linked || (!head->linked && header_value(line, "etag:", &value)))
        keep_name(remote->etag, sizeof remote->etag, value.text);
    head->linked |= linked;
    return text_trim(line).size == 0 && head->linked && remote->size >= 0 ? 0 : size;
}

bool transfer_head(Connection *c, const char *url, Remote *remote, Error *error) {
    *remote = (Remote){.size = -1};
    Head head = {remote};
    start_request(c, url);
    curl_easy_setopt(c->curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(c->curl, CURLOPT_TIMEOUT, seconds_from("HF_HUB_ETAG_TIMEOUT"));
    curl_easy_setopt(c->curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(c->curl, CURLOPT_HEADERDATA, &head);
    const CURLcode code = curl_easy_perform(c->curl);
    if (head.linked && remote->size >= 0) {
        remote->status = 200;
        return true;
    }
    curl_off_t size = -1;
    curl_easy_getinfo(c->curl, CURLINFO_RESPONSE_CODE, &remote->status);
    curl_easy_getinfo(c->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
    remote->size = size;
    return code == CURLE_OK || FAIL(error, FAILURE, "%s", cause_of(c, code));
}

typedef struct {
    int descriptor, cause; /* errno of a failed write */
    int64_t have, size;
    const char *name;
    Ticker ticker;
    bool quiet;
} Download;

static size_t take_body(char *data, size_t one, size_t size, void *argument) {
    (void)one;
    Download *d = argument;
    if (!file_write_all(d->descriptor, (Bytes){data, size})) {
        d->cause = errno;
        return 0;
    }
    d->have += (int64_t)size;
    if (!d->quiet)
        ticker_show(&d->ticker, d->size > 0 ? (double)d->have / (double)d->size : -1, "%s of %s",
                    label_bytes((uint64_t)d->have).text, d->name);
    return size;
}

static CURLcode get_rest(Connection *c, const char *url, Download *d) {
    start_request(c, url);
    curl_easy_setopt(c->curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(c->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)d->have);
    curl_easy_setopt(c->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(c->curl, CURLOPT_LOW_SPEED_TIME, seconds_from("HF_HUB_DOWNLOAD_TIMEOUT"));
    curl_easy_setopt(c->curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(c->curl, CURLOPT_WRITEDATA, d);
    return curl_easy_perform(c->curl);
}

bool transfer_get(Connection *c, const char *url, int descriptor, int64_t size, const char *name,
                  Error *error) {
    Download d = {descriptor, .have = file_stamp(descriptor).size, size, name,
                  .quiet = environment_says("HF_HUB_DISABLE_PROGRESS_BARS")};
    if (!d.quiet && size >= 1 << 22)
        say("%s %s (%s)", d.have > 0 ? "Resuming" : "Downloading", name,
            label_bytes((uint64_t)size).text);
    CURLcode code = CURLE_OK;
    int64_t furthest = d.have;
    for (int failures = 0; d.have != size && failures < TRIES && !d.cause;) {
        if (failures > 0) clock_sleep(0.1 * (1 << failures));
        if ((d.have > size || code == CURLE_RANGE_ERROR) && ftruncate(descriptor, 0) == 0)
            d.have = 0;
        const int64_t start = d.have;
        code = get_rest(c, url, &d);
        if (code == CURLE_OK && size < 0) size = d.have;
        /* A whole reply of another length is not the file, but some error page. */
        if (code == CURLE_OK && d.have != size && ftruncate(descriptor, start) == 0) d.have = start;
        failures = d.have > furthest && d.have <= size ? 0 : failures + 1;
        if (d.have > furthest) furthest = d.have;
    }
    ticker_end(&d.ticker);
    if (d.have == size && !d.cause) return true;
    return FAIL(error, FAILURE, "cannot download %s: %s; running again goes on from %s", name,
                d.cause            ? strerror(d.cause)
                : code != CURLE_OK ? cause_of(c, code)
                                   : "its size is not what the hub said",
                label_bytes((uint64_t)d.have).text);
}
