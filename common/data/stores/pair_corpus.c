#include "common/data/stores/pair_corpus.h"

#include "common/base/number.h"
#include "common/base/progress_bar.h"
#include "common/data/readers/corpus_map.h"

typedef struct {
    PairCorpus *corpus;
    const Tokenizer *tokenizer;
    int64_t vocab;
    ProgressBar progress_bar;
} Task;

typedef struct {
    const Task *task;
    Rows records;
    Buffer cache;
    int64_t empty, longer, bytes[SIDES], unknown_bytes[SIDES];
} Job;

static bool encode_pair(void *context, Bytes sides[SIDES], bool starts, Error *error) {
    (void)starts;
    Job *job = context;
    const Task *task = job->task;
    Buffer *ids = &job->records.data;
    const size_t start = ids->size;
    int32_t lengths[SIDES] = {0};
    buffer_append(ids, lengths, sizeof lengths);
    for (size_t side = 0; side < SIDES; side++) {
        const size_t before = ids->size;
        Passage sentence = {.text = sides[side], .cache = &job->cache};
        if (!tokenizer_encode_sentence(task->tokenizer, &sentence, LONGEST_SENTENCE, ids, error) ||
            !tokenizer_check_ids(task->tokenizer, bytes_after(buffer_bytes(ids), before),
                                 task->vocab, error))
            return false;
        lengths[side] = (int32_t)((ids->size - before) / sizeof(int32_t));
        job->bytes[side] += (int64_t)sentence.text.size;
        job->unknown_bytes[side] += sentence.unknown;
    }
    /* Nothing but the start and the end. */
    if (lengths[0] == 2 || lengths[1] == 2) {
        ids->size = start;
        job->empty++;
        return true;
    }
    memcpy(ids->data + start, lengths, sizeof lengths);
    rows_end(&job->records);
    job->longer += (lengths[0] > task->corpus->long_from) + (lengths[1] > task->corpus->long_from);
    return true;
}

static bool encode_job(const void *context, Chunk *chunk, void *argument, Error *error) {
    Job *job = argument;
    *job = (Job){.task = context, .records = job->records, .cache = job->cache};
    rows_clear(&job->records);
    return chunk_visit(chunk, encode_pair, job, error) && rows_check(&job->records, error);
}

static bool write_job(void *context, const Chunk *chunk, const void *argument, Error *error) {
    Task *task = context;
    const Job *job = argument;
    PairCorpus *corpus = task->corpus;
    for (size_t i = 0; i < rows_count(&job->records); i++) {
        Bytes sides[SIDES];
        pair_sides(rows_at(&job->records, i), sides);
        pair_summary_add(&corpus->summary, rows_at(&job->records, i));
        unknown_tokens_add(&corpus->coverage, sides, corpus->summary.specials.unknown);
    }
    for (int side = 0; side < SIDES; side++) {
        corpus->coverage.bytes[side] += job->bytes[side];
        corpus->coverage.unknown_bytes[side] += job->unknown_bytes[side];
    }
    corpus_counts_add(&corpus->read, &chunk->counts);
    corpus->empty += job->empty;
    corpus->longer += job->longer;
    progress_bar_show(&task->progress_bar, chunk->share, "%s pairs tokenized",
                      label_count(corpus->summary.count).text);
    return token_spool_write(&corpus->spool, buffer_bytes(&job->records.data), error);
}

static void release_job(void *argument) {
    Job *job = argument;
    rows_free(&job->records);
    buffer_free(&job->cache);
}

bool pair_corpus_read(PairCorpus *corpus, const CorpusFiles *files, const Tokenizer *tokenizer,
                      int64_t vocab, int64_t long_from, int threads, const char *near,
                      Error *error) {
    *corpus = (PairCorpus){.summary = {.tokenizer = tokenizer->fingerprint,
                                       .vocabulary = tokenizer->size,
                                       .specials = tokenizer->specials},
                           .long_from = long_from};
    Task task = {.corpus = corpus, .tokenizer = tokenizer, .vocab = vocab};
    const CorpusMap map = {.context = &task,
                           .job_size = sizeof(Job),
                           .work = encode_job,
                           .write = write_job,
                           .release = release_job};
    const bool ok = token_spool_open(&corpus->spool, near, error) &&
                    corpus_map_run(&map, files, NULL, threads, error);
    progress_bar_end(&task.progress_bar);
    return ok && (corpus->summary.count > 0 || corpus_refuse_empty(files, error));
}

void pair_corpus_close(PairCorpus *corpus) {
    token_spool_close(&corpus->spool);
    buffer_free(&corpus->record);
}

static bool next_pair(void *context, int64_t index, Bytes sides[SIDES], Error *error) {
    (void)index;
    PairCorpus *corpus = context;
    Buffer *record = &corpus->record;
    buffer_clear(record);
    if (!token_spool_read(&corpus->spool, SIDES * sizeof(int32_t), record, error)) return false;
    const int32_t *lengths = ids_of(buffer_bytes(record));
    const size_t size = (size_t)(lengths[0] + lengths[1]) * sizeof(int32_t);
    if (!token_spool_read(&corpus->spool, size, record, error)) return false;
    pair_sides(buffer_bytes(record), sides);
    return true;
}

bool pair_corpus_next(PairCorpus *corpus, int64_t index, Bytes sides[SIDES], Error *error) {
    return (index > 0 || token_spool_rewind(&corpus->spool, error)) &&
           next_pair(corpus, index, sides, error);
}

bool pair_corpus_split(PairCorpus *corpus, PairSplit *split, const char *near, Error *error) {
    return token_spool_rewind(&corpus->spool, error) &&
           pair_split_make(split, (PairStream){.context = corpus, .read = next_pair}, near, error);
}

bool pair_corpus_write(PairCorpus *corpus, const Holdout *holdout, const char *path,
                       const char *held_path, Error *error) {
    const PairSummary *all = &corpus->summary;
    const PairSummary none = {
        .tokenizer = all->tokenizer, .vocabulary = all->vocabulary, .specials = all->specials};
    PairSummary summaries[2] = {none, none};
    LmdbWriter writers[2] = {0};
    Bytes sides[SIDES];
    ProgressBar progress_bar = {0};
    const int count = holdout->held > 0 ? 2 : 1;
    bool ok = token_spool_rewind(&corpus->spool, error);
    for (int i = 0; ok && i < count; i++)
        ok = lmdb_writer_open(&writers[i], i == 0 ? path : held_path, error);
    for (int64_t i = 0; ok && i < all->count; i++) {
        const bool held =
            summaries[1].count < holdout->held && i == holdout_held(holdout, summaries[1].count);
        ok = next_pair(corpus, i, sides, error);
        if (!ok || (!held && i != holdout_kept(holdout, summaries[0].count))) continue;
        ok = lmdb_writer_add(&writers[held], buffer_bytes(&corpus->record), error);
        pair_summary_add(&summaries[held], buffer_bytes(&corpus->record));
        if (i % 4096 == 0)
            progress_bar_show(&progress_bar, (double)i / (double)all->count, "%s pairs stored",
                              label_count(i).text);
    }
    progress_bar_end(&progress_bar);
    for (int i = 0; i < count; i++) {
        ok = ok &&
             lmdb_writer_commit(&writers[i], PAIRS_KIND, pair_summary_json(&summaries[i]), error);
        lmdb_writer_close(&writers[i]);
    }

    return ok;
}

void pair_corpus_print_notes(const PairCorpus *corpus, const char *name) {
    corpus_counts_print_notes(&corpus->read);
    unknown_tokens_print_notes(&corpus->coverage, name);
    if (corpus->empty > 0)
        say("note: %s: left out %s row%s with an empty side", path_short(name),
            label_count(corpus->empty).text, corpus->empty == 1 ? "" : "s");
    if (corpus->longer > 0)
        say("note: %s: %s sentence%s longer than %s tokens, where the losses cut them "
            "(data.seq_len)",
            path_short(name), label_count(corpus->longer).text,
            corpus->longer == 1 ? " is" : "s are", label_count(corpus->long_from).text);
}
