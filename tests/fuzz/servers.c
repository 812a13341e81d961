/* What the hub and W&B answer. libcurl's transfers are replaced here, so that no input can lead to
 * a connection. Each of an input's files is one reply: a status, headers, a blank line, a body. */
#include "common/base/text.h"
#include "common/hub/transfer.h"
#include "common/metrics/dedup_index.h"
#include "logger/sink_runner.h"
#include "tests/fuzz/fuzz.h"

#include <curl/curl.h>
#include <math.h>
#include <stdarg.h>

typedef struct {
    curl_write_callback take;
    void *argument;
} Receiver;

static Bytes replies;
static Receiver headers, body;
static long status;

CURLcode(curl_easy_setopt)(CURL *curl, CURLoption option, ...) {
    (void)curl;
    va_list rest;
    va_start(rest, option);
    if (option == CURLOPT_HEADERFUNCTION) headers.take = va_arg(rest, curl_write_callback);
    if (option == CURLOPT_HEADERDATA) headers.argument = va_arg(rest, void *);
    if (option == CURLOPT_WRITEFUNCTION) body.take = va_arg(rest, curl_write_callback);
    if (option == CURLOPT_WRITEDATA) body.argument = va_arg(rest, void *);
    if (option == CURLOPT_POSTFIELDS) assert(!strstr(va_arg(rest, char *), "\"offset\":-"));
    va_end(rest);
    return CURLE_OK;
}

CURLcode(curl_easy_getinfo)(CURL *curl, CURLINFO info, ...) {
    (void)curl;
    va_list rest;
    va_start(rest, info);
    if (info == CURLINFO_RESPONSE_CODE) *va_arg(rest, long *) = status;
    va_end(rest);
    return CURLE_OK;
}

static bool deliver(Receiver to, Bytes part) {
    Buffer copy = {0};
    buffer_append(&copy, part.data, part.size);
    const bool taken = !to.take || to.take(copy.data, 1, part.size, to.argument) == part.size;
    buffer_free(&copy);
    return taken;
}

CURLcode curl_easy_perform(CURL *curl) {
    (void)curl;
    Bytes rest = next_file(&replies);
    if (rest.size < 3) return CURLE_GOT_NOTHING;
    status = strtol(path_format("%.3s", rest.data).text, NULL, 10);
    for (bool blank = false; rest.size > 0 && !blank;) {
        const char *end = memchr(rest.data, '\n', rest.size);
        const Bytes line = {rest.data, end ? (size_t)(end - rest.data) + 1 : rest.size};
        if (!deliver(headers, line)) return CURLE_WRITE_ERROR;
        blank = text_trim(line).size == 0;
        rest = bytes_after(rest, line.size);
    }
    return deliver(body, rest) ? CURLE_OK : CURLE_WRITE_ERROR;
}

void fuzz_hub(Bytes input) {
    HubFileInfo remote;
    Error error = {0};
    replies = input;
    Connection *connection = connection_open(bytes_of("token"), "HF_TOKEN", &error);
    if (checked(transfer_head(connection, "http://127.0.0.1", -1, &remote, &error), &error))
        assert(!strpbrk(remote.commit, "/.") && !strpbrk(remote.etag, "/.") && remote.size >= -1);
    connection_close(connection);
}

void fuzz_wandb(Bytes input) {
    static const char key[] = "0123456789012345678901234567890123456789";
    Config config;
    SinkRunner runner = {0};
    Error error = {0};
    replies = input;
    setenv("WANDB_BASE_URL", "http://127.0.0.1", 1);
    setenv("WANDB_API_KEY", key, 1);
    config_load(&config, NULL, &error);
    folder_create("run/logs", &error);
    write_file("run/" METRICS_FILE,
               bytes_of("{\"role\":\"trainer\",\"step\":1,\"train/loss\":2.5}\n"
                        "{\"role\":\"trainer\",\"step\":2,\"train/loss\":2.4}\n"));
    write_file("run/" CONSOLE_FILE, bytes_of("one\ntwo\n"));
    sink_runner_add(&runner, &wandb_online_sink);
    const Run run = {
        .folder = "run", .id = "abcd", .config = &config, .deadline = INFINITY, .event = -1};
    if (!checked(sink_runner_once(&runner, &run, &error), &error))
        assert(!strstr(error.message, key));
    config_free(&config);
    tree_remove("run");
}
