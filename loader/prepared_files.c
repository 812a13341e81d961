#include "loader/prepared_files.h"

#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/data/stores/pair_store.h"
#include "common/data/stores/prepared_folder.h"
#include "common/data/stores/token_shard.h"
#include "common/tokenizer/load.h"

#include <sys/stat.h>

enum { RECORD_VERSION = 1 };

const char *const output_names[OUTPUTS] = {TOKENIZER_FILE_NAMES, "val.bin", "train.bin",
                                           "val.lmdb/data.mdb", "train.lmdb/data.mdb"};

/* A link or a pipe gets the fingerprint 0, which no record holds. */
bool output_examine(Output *output, const char *folder, int index, Error *error) {
    const Path path = path_join(folder, output_names[index]);
    struct stat status;
    *output =
        (Output){.exists = index >= VAL_LMDB && lstat(path_parent(path.text).text, &status) == 0 &&
                           !S_ISDIR(status.st_mode)};
    if (output->exists) return true;
    output->exists = lstat(path.text, &status) == 0;
    if (!output->exists || !S_ISREG(status.st_mode)) return true;
    SCOPED(mapping_close) Mapping file = {0};
    if (!mapping_open(&file, path.text, error)) return false;
    output->fingerprint = hash_fingerprint(&file);
    return true;
}

static bool read_record(Output outputs[OUTPUTS], const char *path, Error *error) {
    json_auto_t *record = json_read_versioned(path, RECORD_VERSION, error);
    if (!record) return false;
    const json_t *files = json_object_get(record, "files");
    for (size_t f = 0; f < json_array_size(files); f++)
        for (int i = 0; i < OUTPUTS; i++) {
            const json_t *file = json_array_get(files, f);
            Output *output = &outputs[i];
            if (!output->exists || strcmp(json_get_text(file, "name"), output_names[i]) != 0)
                continue;
            output->ours |= json_get_hash(file, "fingerprint") == output->fingerprint;
            output->changed = !output->ours;
        }
    return true;
}

static bool is_our_lmdb(const char *folder, int index, const Tokenizer *tokenizer) {
    LmdbReader records;
    Error foreign;
    const bool ours =
        lmdb_reader_open(&records, path_parent(path_join(folder, output_names[index]).text).text,
                         !tokenizer->for_text ? PAIRS_KIND : TOKENS_KIND, &foreign);
    lmdb_reader_close(&records);
    return ours;
}

static int64_t written_at(const char *folder, int index) {
    struct stat status;
    return stat(path_join(folder, output_names[index]).text, &status) == 0 ? status.st_mtime : 0;
}

/* A bare .bin says nothing of its maker. Ours has our configuration beside it, or else another that
 * was saved along with it, and none of nanoGPT's files. */
static bool is_our_bin(const char *folder) {
    enum { MOST_SECONDS_APART = 60 };
    static const char for_bpe[] = "{\n  \"tokenizer_class\": \"GPT2Tokenizer\"\n}\n";
    static const char for_characters[] = "{\n  \"tokenizer_class\": \"PreTrainedTokenizerFast\",\n"
                                         "  \"clean_up_tokenization_spaces\": false\n}\n";
    const Path config = path_join(folder, output_names[TOKENIZER_CONFIG]);
    return !path_exists(path_join(folder, "meta.pkl").text) &&
           !path_exists(path_join(folder, "prepare.py").text) &&
           (file_holds(config.text, bytes_of(for_bpe)) ||
            file_holds(config.text, bytes_of(for_characters)) ||
            llabs(written_at(folder, TOKENIZER_CONFIG) - written_at(folder, TRAIN_BIN)) <=
                MOST_SECONDS_APART);
}

/* Earlier releases kept no record. They always wrote these two files and a training store. */
static void infer_from_files(Output outputs[OUTPUTS], const char *folder) {
    Tokenizer *tokenizer = NULL;
    Error foreign;
    if (!outputs[TOKENIZER_JSON].fingerprint || !outputs[TOKENIZER_CONFIG].fingerprint ||
        !tokenizer_saved_in(&tokenizer, folder, &foreign) || !tokenizer)
        return;
    const bool bins = outputs[TRAIN_BIN].fingerprint && is_our_bin(folder);
    for (int i = VAL_BIN; i < OUTPUTS; i++)
        outputs[i].ours =
            outputs[i].fingerprint && (i < VAL_LMDB ? bins : is_our_lmdb(folder, i, tokenizer));
    for (int i = 0; (bins || outputs[TRAIN_LMDB].ours) && i < TOKENIZER_FILES; i++)
        outputs[i].ours = outputs[i].fingerprint && tokenizer_may_have(tokenizer, i);
    tokenizer_destroy(tokenizer);
}

bool outputs_examine(Output outputs[OUTPUTS], const char *folder, Error *error) {
    for (int i = 0; i < OUTPUTS; i++)
        if (!output_examine(&outputs[i], folder, i, error)) return false;
    const Path records[] = {path_join(folder, REPLACING_FILE), path_join(folder, PREPARED_FILE)};
    for (size_t i = 0; i < LENGTH(records); i++)
        if (path_exists(records[i].text)) return read_record(outputs, records[i].text, error);
    infer_from_files(outputs, folder);
    return true;
}

bool outputs_record(const Output *const states[], int count, const char *path, Error *error) {
    json_auto_t *files = json_array();
    bool ok = true;
    for (int s = 0; s < count; s++)
        for (int i = 0; ok && i < OUTPUTS; i++)
            ok = !states[s][i].ours ||
                 json_array_append_new(files,
                                       json_pack("{ss ss}", "name", output_names[i], "fingerprint",
                                                 label_hash(states[s][i].fingerprint).text)) == 0 ||
                 FAIL_MEMORY(error);
    return ok && json_write_new(
                     path, json_pack("{si sO}", "version", RECORD_VERSION, "files", files), error);
}
