#include "common/data/stores/text_corpus.h"

#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/base/ordered_map.h"
#include "common/base/progress_bar.h"
#include "common/base/text.h"
#include "common/data/stores/npy.h"
#include "common/data/stores/token_shard.h"

static bool mark_characters(void *context, Bytes *text, bool starts_document, Error *error) {
    (void)starts_document, (void)error;
    bool *present = context;
    while (text->size > 0) present[text_next(text)] = true;
    return true;
}

bool corpus_characters(const Documents *documents, bool present[CODE_POINTS], Error *error) {
    DocumentReader reader = {documents};
    Piece piece = {0};
    bool ok = true;
    for (bool last = false; ok && !last;)
        ok = document_reader_next(&reader, NULL, NULL, &piece, &last, error) &&
             piece_visit(&piece, mark_characters, present, error);
    buffer_free(&piece.text);
    document_reader_close(&reader);
    return ok;
}

typedef struct {
    Corpus *corpus;
    const Tokenizer *tokenizer;
    DocumentReader reader;
    Ticker ticker;
} Task;

typedef struct {
    const Tokenizer *tokenizer;
    Piece piece;
    Buffer ids; /* as the spool holds them, once the job is done */
    int64_t documents;
} Job;

static size_t id_size(const Corpus *corpus) {
    return fits_bin(corpus->vocabulary) ? sizeof(uint16_t) : sizeof(int32_t);
}

static size_t last_break(const void *tokenizer, Bytes text) {
    return tokenizer_last_break(tokenizer, text);
}

static bool read_job(void *context, void *job, bool *last, Error *error) {
    Task *task = context;
    return document_reader_next(&task->reader, last_break, task->tokenizer, &((Job *)job)->piece,
                                last, error);
}

/* Every document gets a separator before it, and write_job drops the first. */
static bool encode_text(void *context, Bytes *text, bool starts_document, Error *error) {
    Job *job = context;
    job->documents += starts_document;
    if (starts_document && job->tokenizer->specials.end >= 0)
        ids_append(&job->ids, job->tokenizer->specials.end);
    return tokenizer_encode(job->tokenizer, text, &job->ids, error);
}

static bool encode_job(const void *context, void *argument, Error *error) {
    const Task *task = context;
    Job *job = argument;
    job->tokenizer = task->tokenizer;
    job->documents = 0;
    buffer_clear(&job->ids);
    if (!piece_visit(&job->piece, encode_text, job, error)) return false;
    if (id_size(task->corpus) == sizeof(int32_t)) return true;
    job->ids.size /= 2;
    for (size_t at = 0; at < job->ids.size; at += 2)
        memmove(job->ids.data + at, job->ids.data + 2 * at, 2);
    return true;
}

static bool write_job(void *context, void *argument, Error *error) {
    Task *task = context;
    const Job *job = argument;
    Corpus *corpus = task->corpus;
    Bytes ids = buffer_bytes(&job->ids);
    if (corpus->documents == 0 && job->documents > 0 && task->tokenizer->specials.end >= 0)
        ids = bytes_after(ids, id_size(corpus));
    corpus->documents += job->documents;
    corpus->count += (int64_t)(ids.size / id_size(corpus));
    if (!corpus->carriage_returns && !job->piece.field &&
        text_count(buffer_bytes(&job->piece.text), '\r') > 0)
        corpus->carriage_returns = job->piece.path;
    ticker_show(&task->ticker, job->piece.share, "%s tokens", label_count(corpus->count).text);
    return id_spool_write(&corpus->spool, ids, error);
}

static void release_job(void *argument) {
    Job *job = argument;
    buffer_free(&job->piece.text);
    buffer_free(&job->ids);
}

bool corpus_read(Corpus *corpus, const Documents *documents, const Tokenizer *tokenizer,
                 int threads, const char *near, Error *error) {
    *corpus = (Corpus){.vocabulary = tokenizer->size, .tokenizer = tokenizer->fingerprint};
    if (tokenizer_is_for_sentences(tokenizer))
        return FAIL(
            error, BAD_INPUT,
            "the tokenizer is a sentence encoder's; running text needs characters or GPT-2's BPE");
    Task task = {corpus, tokenizer, {documents}};
    bool ok =
        id_spool_open(&corpus->spool, near, error) &&
        crew_run(&(Crew){&task, sizeof(Job), threads, read_job, encode_job, write_job, release_job},
                 error);
    ticker_end(&task.ticker);
    document_reader_close(&task.reader);
    return ok;
}

void corpus_close(Corpus *corpus) {
    id_spool_close(&corpus->spool);
}

/* One of the files that are being written. */
typedef struct {
    NewFile file;
    RecordWriter records;
    int64_t count;
    uint64_t content;
} Output;

static bool copy_tokens(Corpus *corpus, Output *out, const char *path, Error *error) {
    const bool lmdb = path_ends_with(path, ".lmdb");
    Buffer block = {0}, wide = {0};
    bool ok = lmdb ? record_writer_open(&out->records, path, error)
                   : new_file_open(&out->file, path, error);
    const NpyHeader header =
        npy_header(fits_bin(corpus->vocabulary) ? "<u2" : "<u4", 1, out->count);
    if (ok && path_ends_with(path, ".npy"))
        new_file_write(&out->file, header.bytes, sizeof header.bytes);
    for (int64_t left = out->count, size; ok && left > 0; left -= size) {
        const int64_t most = lmdb ? RECORD_TOKENS : 1 << 20;
        size = left < most ? left : most;
        buffer_clear(&block);
        ok = id_spool_read(&corpus->spool, (size_t)size * id_size(corpus), &block, error);
        if (ok && !lmdb) new_file_write(&out->file, block.data, block.size);
        if (!ok || !lmdb) continue;

        buffer_clear(&wide);
        for (int64_t i = 0; i < size; i++) {
            int32_t id = 0;
            memcpy(&id, block.data + (size_t)i * id_size(corpus), id_size(corpus));
            ids_append(&wide, id);
        }
        out->content = hash_bytes(buffer_bytes(&wide), out->content);
        ok = wide.failed ? FAIL_MEMORY(error)
                         : record_writer_add(&out->records, buffer_bytes(&wide), error);
    }
    buffer_free(&block);
    buffer_free(&wide);
    return ok;
}

static bool commit(const Corpus *corpus, Output *out, Error *error) {
    if (out->file.stream) return new_file_commit(&out->file, error);
    return record_writer_commit(&out->records, TOKENS_KIND,
                                json_pack("{sI ss ss sI}", "count", (json_int_t)out->count,
                                          "content", label_hash(out->content).text, "tokenizer",
                                          label_hash(corpus->tokenizer).text, "vocabulary",
                                          (json_int_t)corpus->vocabulary),
                                error);
}

bool corpus_write(Corpus *corpus, int64_t split, const char *head, const char *tail, Error *error) {
    Output outputs[2] = {{.count = split}, {.count = corpus->count - split}};
    bool ok = id_spool_rewind(&corpus->spool, error) &&
              copy_tokens(corpus, &outputs[0], head, error) &&
              (!tail || copy_tokens(corpus, &outputs[1], tail, error)) &&
              commit(corpus, &outputs[0], error) && (!tail || commit(corpus, &outputs[1], error));
    for (int i = 0; i < 2; i++) {
        new_file_discard(&outputs[i].file);
        record_writer_close(&outputs[i].records);
    }
    return ok;
}

void corpus_remark(const Corpus *corpus) {
    if (corpus->carriage_returns)
        say("note: %s has carriage returns (Windows line ends), and each is kept as a token; "
            "'tr -d' removes them",
            path_short(corpus->carriage_returns));
}
