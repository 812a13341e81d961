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

bool text_corpus_characters(const Documents *documents, bool present[CODE_POINTS], Error *error) {
    DocumentReader reader = {.documents = documents};
    TextChunk chunk = {0};
    bool ok = true;
    for (bool last = false; ok && !last;)
        ok = document_reader_next(&reader, &chunk, &last, error) &&
             text_chunk_visit(&chunk, mark_characters, present, error);
    buffer_free(&chunk.text);
    document_reader_close(&reader);
    return ok;
}

typedef struct {
    TextCorpus *corpus;
    const Tokenizer *tokenizer;
    DocumentReader reader;
    ProgressBar progress_bar;
} Task;

typedef struct {
    const Tokenizer *tokenizer;
    TextChunk chunk;
    Buffer ids; /* as the spool holds them, once the job is done */
    int64_t documents;
} Job;

static size_t id_size(const TextCorpus *corpus) {
    return fits_bin(corpus->vocabulary) ? sizeof(uint16_t) : sizeof(int32_t);
}

static bool read_job(void *context, void *job, bool *last, Error *error) {
    Task *task = context;
    return document_reader_next(&task->reader, &((Job *)job)->chunk, last, error);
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
    if (!text_chunk_visit(&job->chunk, encode_text, job, error)) return false;
    if (id_size(task->corpus) == sizeof(int32_t)) return true;
    job->ids.size /= 2;
    for (size_t at = 0; at < job->ids.size; at += 2)
        memmove(job->ids.data + at, job->ids.data + 2 * at, 2);
    return true;
}

static bool write_job(void *context, void *argument, Error *error) {
    Task *task = context;
    const Job *job = argument;
    TextCorpus *corpus = task->corpus;
    Bytes ids = buffer_bytes(&job->ids);
    if (corpus->documents == 0 && job->documents > 0 && task->tokenizer->specials.end >= 0)
        ids = bytes_after(ids, id_size(corpus));
    corpus->documents += job->documents;
    corpus->count += (int64_t)(ids.size / id_size(corpus));
    if (!corpus->carriage_returns && !job->chunk.field &&
        text_count(buffer_bytes(&job->chunk.text), '\r') > 0)
        corpus->carriage_returns = job->chunk.path;
    progress_bar_show(&task->progress_bar, job->chunk.share, "%s tokens",
                      label_count(corpus->count).text);
    return token_spool_write(&corpus->spool, ids, error);
}

static void release_job(void *argument) {
    Job *job = argument;
    buffer_free(&job->chunk.text);
    buffer_free(&job->ids);
}

bool text_corpus_read(TextCorpus *corpus, const Documents *documents, const Tokenizer *tokenizer,
                      int threads, const char *near, Error *error) {
    *corpus = (TextCorpus){.vocabulary = tokenizer->size, .tokenizer = tokenizer->fingerprint};
    if (tokenizer_is_for_sentences(tokenizer))
        return FAIL(
            error, BAD_INPUT,
            "the tokenizer is a sentence encoder's; running text needs characters or GPT-2's BPE");
    Task task = {.corpus = corpus,
                 .tokenizer = tokenizer,
                 .reader = {.documents = documents, .last_break = tokenizer->last_break}};
    bool ok = token_spool_open(&corpus->spool, near, error) &&
              ordered_map_run(&(OrderedMap){.context = &task,
                                            .job_size = sizeof(Job),
                                            .threads = threads,
                                            .read = read_job,
                                            .work = encode_job,
                                            .write = write_job,
                                            .release = release_job},
                              error);
    progress_bar_end(&task.progress_bar);
    document_reader_close(&task.reader);
    return ok;
}

void text_corpus_close(TextCorpus *corpus) {
    token_spool_close(&corpus->spool);
}

/* One of the files that are being written. */
typedef struct {
    NewFile file;
    LmdbWriter records;
    int64_t count;
    uint64_t content;
} TokenWriter;

static bool copy_tokens(TextCorpus *corpus, TokenWriter *out, const char *path, Error *error) {
    const bool lmdb = path_ends_with(path, ".lmdb");
    SCOPED(buffer_free) Buffer block = {0}, wide = {0};
    bool ok = lmdb ? lmdb_writer_open(&out->records, path, error)
                   : new_file_open(&out->file, path, error);
    const NpyHeader header =
        npy_header(fits_bin(corpus->vocabulary) ? "<u2" : "<u4", 1, out->count);
    if (ok && path_ends_with(path, ".npy"))
        new_file_write(&out->file, header.bytes, sizeof header.bytes);
    for (int64_t left = out->count, size; ok && left > 0; left -= size) {
        const int64_t most = lmdb ? RECORD_TOKENS : 1 << 20;
        size = left < most ? left : most;
        buffer_clear(&block);
        ok = token_spool_read(&corpus->spool, (size_t)size * id_size(corpus), &block, error);
        if (ok && !lmdb) new_file_write(&out->file, block.data, block.size);
        if (!ok || !lmdb) continue;

        buffer_clear(&wide);
        for (int64_t i = 0; i < size; i++) {
            int32_t id = 0;
            memcpy(&id, block.data + (size_t)i * id_size(corpus), id_size(corpus));
            ids_append(&wide, id);
        }
        out->content = hash_bytes(buffer_bytes(&wide), out->content);
        ok = buffer_check(&wide, error) &&
             lmdb_writer_add(&out->records, buffer_bytes(&wide), error);
    }
    return ok;
}

static bool commit(const TextCorpus *corpus, TokenWriter *out, Error *error) {
    if (out->file.stream) return new_file_commit(&out->file, error);
    return lmdb_writer_commit(&out->records, TOKENS_KIND,
                              json_pack("{sI ss ss sI}", "count", (json_int_t)out->count, "content",
                                        label_hash(out->content).text, "tokenizer",
                                        label_hash(corpus->tokenizer).text, "vocabulary",
                                        (json_int_t)corpus->vocabulary),
                              error);
}

bool text_corpus_write(TextCorpus *corpus, int64_t split, const char *head, const char *tail,
                       Error *error) {
    TokenWriter outputs[2] = {{.count = split}, {.count = corpus->count - split}};
    bool ok = token_spool_rewind(&corpus->spool, error) &&
              copy_tokens(corpus, &outputs[0], head, error) &&
              (!tail || copy_tokens(corpus, &outputs[1], tail, error)) &&
              commit(corpus, &outputs[0], error) && (!tail || commit(corpus, &outputs[1], error));
    for (int i = 0; i < 2; i++) {
        new_file_discard(&outputs[i].file);
        lmdb_writer_close(&outputs[i].records);
    }
    return ok;
}

void text_corpus_print_notes(const TextCorpus *corpus) {
    if (corpus->carriage_returns)
        say("note: %s has carriage returns (Windows line ends), and each is kept as a token; "
            "'tr -d' removes them",
            path_short(corpus->carriage_returns));
}
