#include "logger/wandb/client.h"

#include "common/base/environment.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "logger/record_keys.h"
#include "logger/wandb/key.h"
#include "logger/wandb/user_settings.h"

#include <math.h>
#include <strings.h>

enum { LARGEST_REPLY = 16 << 20 };

typedef struct {
    double timeout;
    const char *wait_variable; /* the official client's setting for the first wait */
    bool retries_conflict;
} Service;

static const Service graphql = {30, "WANDB__GRAPHQL_RETRY_WAIT_MIN_SECONDS", true},
                     stream = {180, "WANDB__FILE_STREAM_RETRY_WAIT_MIN_SECONDS", false};
static const double first_wait = 2, longest_wait = 60;

/* Seconds for which something in front of the server may answer 404 in its place. */
static const double longest_absence = 7200;

static Path url_part(CURLU *url, CURLUPart part) {
    char *text = NULL;
    Path copy = path_format("%s", curl_url_get(url, part, &text, 0) == CURLUE_OK ? text : "");
    curl_free(text);
    return copy;
}

static bool find_server(Client *c, Error *error) {
    json_t *files = preferences_read(error);
    if (!files) return false;
    const char *given = preference(files, "WANDB_BASE_URL", "base_url");
    c->own_server = given != NULL;
    CURLU *url = curl_url();
    bool ok = url && !curl_url_set(url, CURLUPART_URL, given ? given : "https://api.wandb.ai", 0);
    if (ok) {
        Path scheme = url_part(url, CURLUPART_SCHEME), port = url_part(url, CURLUPART_PORT);
        c->host = path_format("%s%s%s", url_part(url, CURLUPART_HOST).text, *port.text ? ":" : "",
                              port.text);
        c->base =
            path_format("%s://%s%s", scheme.text, c->host.text, url_part(url, CURLUPART_PATH).text);
        for (char *end = strchr(c->base.text, '\0'); end[-1] == '/';) *--end = '\0';
        ok = strcmp(scheme.text, "https") == 0 || strcmp(scheme.text, "http") == 0;
    }
    curl_url_cleanup(url);
    json_decref(files);
    return ok ||
           FAIL(error, BAD_INPUT, "%s must be an http:// or https:// address",
                ENVIRONMENT("WANDB_BASE_URL") ? "WANDB_BASE_URL" : "base_url in its settings file");
}

static bool header_is(Bytes line, const char *name, const char *value) {
    const size_t size = strlen(name);
    return line.size > size && strncasecmp(line.data, name, size) == 0 &&
           bytes_equal(text_trim(bytes_after(line, size)), value);
}

static size_t take_header(char *data, size_t size, size_t count, void *client) {
    Client *c = client;
    const Bytes line = {data, size * count};
    c->answer.from_wandb |= header_is(line, "X-Wandb-Server:", "gorilla");
    c->answer.at_metric_limit |=
        header_is(line, "X-Wandb-Error-Code:", "run_metric_limit_exceeded");
    return line.size;
}

static size_t take_reply(char *data, size_t size, size_t count, void *reply) {
    if (((Buffer *)reply)->size < LARGEST_REPLY) buffer_append(reply, data, size * count);
    return size * count;
}

static int is_too_late(void *client, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    const Client *self = client;
    return clock_now() >= fmin(self->expiry, self->run->deadline);
}

bool client_open(Client *c, const Run *run, Error *error) {
    *c = (Client){.run = run};
    if (!find_server(c, error) || !api_key_find(c->host.text, &c->key, error)) return false;
    c->curl = curl_easy_init();
    c->headers = curl_slist_append(NULL, "Content-Type: application/json");
    /* Without this, libcurl waits a second for leave to send a large body. */
    if (!c->curl || !c->headers || !curl_slist_append(c->headers, "Expect:"))
        return FAIL(error, FAILURE, "cannot start libcurl");
    curl_easy_setopt(c->curl, CURLOPT_HTTPHEADER, c->headers);
    curl_easy_setopt(c->curl, CURLOPT_USERAGENT, "millrace/" MILLRACE_VERSION);
    curl_easy_setopt(c->curl, CURLOPT_USERNAME, "api");
    curl_easy_setopt(c->curl, CURLOPT_PASSWORD, c->key.data);
    curl_easy_setopt(c->curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(c->curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(c->curl, CURLOPT_HEADERDATA, c);
    curl_easy_setopt(c->curl, CURLOPT_WRITEFUNCTION, take_reply);
    curl_easy_setopt(c->curl, CURLOPT_WRITEDATA, &c->reply);
    curl_easy_setopt(c->curl, CURLOPT_XFERINFOFUNCTION, is_too_late);
    curl_easy_setopt(c->curl, CURLOPT_XFERINFODATA, c);
    curl_easy_setopt(c->curl, CURLOPT_NOPROGRESS, 0L);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Do not wait for a name look-up that hangs. */
    curl_easy_setopt(c->curl, CURLOPT_QUICK_EXIT, 1L);
#endif
    const char *authorities = ENVIRONMENT("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE");
    if (authorities) curl_easy_setopt(c->curl, CURLOPT_CAINFO, authorities);
    return true;
}

void client_close(Client *c) {
    curl_easy_cleanup(c->curl);
    curl_slist_free_all(c->headers);
    buffer_free(&c->key);
    buffer_free(&c->reply);
}

void client_append_part(const Client *c, Buffer *url, const char *part) {
    char *escaped = curl_easy_escape(c->curl, part, 0);
    if (escaped) buffer_printf(url, "/%s", escaped);
    url->failed |= !escaped;
    curl_free(escaped);
}

/* The server's own account of a failure, after a colon, or nothing. */
static Path reason(const Client *c) {
    json_t *reply = json_loadb(buffer_text(&c->reply), c->reply.size, 0, NULL);
    const char *text =
        json_get_text(json_array_get(json_object_get(reply, "errors"), 0), "message");
    if (!*text) text = json_get_text(reply, "error");
    Path copy = path_format("%s%s", *text ? ": " : "", text);
    json_decref(reply);
    api_key_hide(c->key.data, copy.text);
    copy.text[text_cut(bytes_of(copy.text), 300).size] = '\0';
    return copy;
}

typedef enum { TAKEN, AGAIN, ABSENT, REFUSED } Outcome;

static Outcome try_once(Client *c, const Service *service, Error *error) {
    static const long final[] = {400, 401, 403, 404, 409, 410, 413, 422, 501};
    buffer_clear(&c->reply);
    c->answer.from_wandb = c->answer.at_metric_limit = false;
    CURLcode code = curl_easy_perform(c->curl);
    if (code != CURLE_OK) {
        error_set(error, FAILURE, "%s: %s", c->host.text,
                  code == CURLE_ABORTED_BY_CALLBACK ? "no answer in time"
                                                    : curl_easy_strerror(code));
        return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ? REFUSED
                                                                                          : AGAIN;
    }
    long status = 0;
    curl_easy_getinfo(c->curl, CURLINFO_RESPONSE_CODE, &status);
    c->reached |= status / 100 == 2;
    c->answer.at_metric_limit &= status == 400;
    if (status / 100 == 2) return TAKEN;
    bool denied = status == 401 || status == 403;
    error_set(error, denied ? BAD_INPUT : FAILURE, "%s %s HTTP %ld%s", c->host.text,
              denied ? "refused the key with" : "answered with", status, reason(c).text);
    /* Before the server has ever answered, it is more likely that the address is wrong. */
    if (status == 404 && !c->answer.from_wandb && c->reached) return ABSENT;
    if (status == 409 && service->retries_conflict) return AGAIN;
    for (size_t i = 0; i < LENGTH(final); i++)
        if (status == final[i]) return REFUSED;
    return status >= 400 ? AGAIN : REFUSED;
}

static double backoff(const Service *service, int failures) {
    double wait = ldexp(environment_seconds(service->wait_variable, first_wait), failures);
    double jitter = random_unit(random_at((uint64_t)(clock_wall() * 1e6), 0));
    return fmin(longest_wait, wait * (1 + jitter / 4));
}

static bool post(Client *c, const Service *service, const char *path, Bytes body, Error *error) {
    const Run *run = c->run;
    curl_easy_setopt(c->curl, CURLOPT_URL, path_format("%s%s", c->base.text, path).text);
    curl_easy_setopt(c->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    curl_easy_setopt(c->curl, CURLOPT_POSTFIELDS, body.data);
    const double limit = clock_now() + run->patience;
    double absent_since = INFINITY;
    for (int failures = 0;; failures += failures < 30) {
        c->expiry = fmin(limit, clock_now() + service->timeout);
        Outcome outcome = try_once(c, service, error);
        if (outcome == TAKEN || outcome == REFUSED) return outcome == TAKEN;
        absent_since = outcome == ABSENT ? fmin(absent_since, clock_now()) : INFINITY;

        curl_off_t asked = 0;
        curl_easy_getinfo(c->curl, CURLINFO_RETRY_AFTER, &asked);
        const bool ending = isfinite(run->deadline);
        const double earliest = clock_now() + fmin((double)asked, 3600);
        const double next = asked > 0 ? earliest : clock_now() + backoff(service, failures);
        if (next >= fmin(fmin(limit, absent_since + longest_absence), run->deadline)) return false;
        if (!c->warned) console_say(run->console, "warning: W&B: %s; trying again", error->message);
        c->warned = true;
        run_sleep(run, next - clock_now());
        if (ending || !isfinite(run->deadline)) continue;
        /* The run has just ended. Its last seconds are not to be spent on a long wait of ours. */
        if (earliest >= run->deadline) return false;
        run_sleep(run, earliest - clock_now());
        failures = -1;
    }
}

json_t *client_query(Client *c, const char *query, json_t *variables, const char *field,
                     Error *error) {
    Buffer body = {0};
    json_t *request = json_pack("{ssso}", "query", query, "variables", variables);
    json_append_value(&body, request);
    json_decref(request);
    bool ok = body.failed ? FAIL_MEMORY(error)
                          : post(c, &graphql, "/graphql", buffer_bytes(&body), error);
    buffer_free(&body);
    if (!ok) return NULL;
    json_t *reply = json_loadb(buffer_text(&c->reply), c->reply.size, JSON_ALLOW_NUL, NULL);
    json_t *value = json_incref(json_object_get(json_object_get(reply, "data"), field));
    /* After an error, null does not mean that there is no such thing. */
    if (json_array_size(json_object_get(reply, "errors")) > 0 || !value) {
        error_set(error, FAILURE, "%s did not answer '%s' as W&B should%s", c->host.text, field,
                  reason(c).text);
        json_decref(value);
        value = NULL;
    }
    json_decref(reply);
    return value;
}

bool client_stream(Client *c, const char *path, Bytes body, Error *error) {
    return post(c, &stream, path, body, error);
}
