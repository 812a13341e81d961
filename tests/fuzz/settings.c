/* What users type: pipeline files, overrides, numbers, addresses and keys. */
#include "common/base/number.h"
#include "common/config/config.h"
#include "common/hub/id.h"
#include "common/net/address.h"
#include "common/net/keyring.h"
#include "logger/wandb/key.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

/* A run's processes, and its resume, read the settings as they were written. */
static void assert_reads_back(const Config *config) {
    Buffer first = {0}, second = {0};
    Config again;
    Error error = {0};
    config_write(config, &first);
    const bool ok = config_parse(&again, buffer_bytes(&first), "written", &error);
    assert(ok);
    config_write(&again, &second);
    assert(bytes_same(buffer_bytes(&first), buffer_bytes(&second)));
    config_free(&again);
    buffer_free(&first);
    buffer_free(&second);
}

/* A pipeline file, then an override. */
void fuzz_pipeline(Bytes input) {
    const Bytes file = next_file(&input);
    char *assignment = strndup(input.data, input.size);
    Config config;
    Error error = {0};
    if (checked(config_parse(&config, file.data ? file : bytes_of(""), "in", &error) &&
                    config_override(&config, &assignment, *assignment != '\0', &error),
                &error))
        assert_reads_back(&config);
    config_free(&config);
    free(assignment);
}

void fuzz_words(Bytes input) {
    char *word = strndup(input.data, input.size);
    double real, again;
    int64_t integer;
    const bool is_real = text_to_real(word, &real);
    if (is_real) assert(text_to_real(label_real(real).text, &again) && again == real);
    if (text_to_integer(word, &integer)) assert(is_real && (double)integer == real);

    Address address, endpoint;
    Error error = {0};
    if (checked(address_parse(&address, word, &error), &error))
        assert(address_parse(&endpoint, address_endpoint(&address, 0).text, &error) &&
               endpoint.port == address.port && strcmp(endpoint.host, address.host) == 0);
    /* An id becomes part of a path in the cache. */
    assert(!names_hub_model(word) || (*word != '/' && !strstr(word, "..")));
    free(word);
}

/* As a key file, and as a netrc. */
void fuzz_keys(Bytes input) {
    Keyring keyring;
    Buffer key = {0};
    Error error = {0};
    if (checked(keyring_load(&keyring, write_file("in", input), "", &error), &error))
        assert(strlen(keyring_find(&keyring, "")) == KEY_TEXT_SIZE - 1);
    keyring_free(&keyring);

    unsetenv("WANDB_API_KEY");
    setenv("NETRC", "in", true);
    if (checked(api_key_find("localhost", &key, &error), &error))
        assert(!strpbrk(key.data, "\r\n"));
    buffer_free(&key);
}
