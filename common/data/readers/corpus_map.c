#include "common/data/readers/corpus_map.h"

#include "common/base/ordered_map.h"

typedef struct {
    const CorpusMap *map;
    CorpusReader reader;
} Task;

typedef struct {
    const CorpusMap *map; /* NULL until it has had a chunk */
    Chunk chunk;
    max_align_t own[]; /* the caller's job */
} Job;

static bool read_job(void *context, void *argument, bool *last, Error *error) {
    Task *task = context;
    Job *job = argument;
    job->map = task->map;
    return corpus_reader_next(&task->reader, &job->chunk, last, error);
}

static bool work_job(const void *context, void *argument, Error *error) {
    (void)context;
    Job *job = argument;
    return job->map->work(job->map->context, &job->chunk, job->own, error);
}

static bool write_job(void *context, void *argument, Error *error) {
    (void)context;
    const Job *job = argument;
    return job->map->write(job->map->context, &job->chunk, job->own, error);
}

static void release_job(void *argument) {
    Job *job = argument;
    chunk_free(&job->chunk);
    if (job->map) job->map->release(job->own);
}

bool corpus_map_run(const CorpusMap *map, const CorpusFiles *files, const Tokenizer *tokenizer,
                    int threads, Error *error) {
    Task task = {.map = map, .reader = {.files = files, .tokenizer = tokenizer}};
    const bool ok = ordered_map_run(&(OrderedMap){.context = &task,
                                                  .job_size = sizeof(Job) + map->job_size,
                                                  .threads = threads,
                                                  .read = read_job,
                                                  .work = work_job,
                                                  .write = write_job,
                                                  .release = release_job},
                                    error);
    corpus_reader_close(&task.reader);
    return ok;
}
