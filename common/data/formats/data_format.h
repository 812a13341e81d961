/* The table of data formats. A format says what a sample is, how raw files become a store of such
 * samples, and how a store is opened, checked and sampled. An objective names its format.
 *
 * To add one, give it an id in samples.h, define its DataFormat in a file here, and list that in
 * data_format.c. The evaluator and the planner each have a table with a row for every id.
 * Whatever is wrong with data is BAD_INPUT. */
#pragma once

#include "common/base/number.h"
#include "common/config/config.h"
#include "common/data/formats/masking.h"
#include "common/data/formats/sampler.h"
#include "common/data/stores/chat_corpus.h"
#include "common/data/stores/pair_corpus.h"
#include "common/data/stores/text_corpus.h"
#include "common/data/stores/token_store.h"

/* In the run folder: the stores that are made from raw data, and the split of pairs. */
#define PREPARED_FOLDER "prepared"

typedef struct DataFormat DataFormat;

/* What some data holds. Whoever has it frees it. */
typedef struct {
    Holdout holdout; /* counts the samples, too */
    uint64_t fingerprint;
    PairSummary pairs;
    PairSplit split; /* which `holdout` borrows from, if it is by content */
    ChatSplit chat;  /* likewise */
    Mixture mixture; /* likewise, if it is by position */
    Buffer example;  /* once it is checked: the ids of a conversation, with TARGET_BIT */
} DataSummary;

void data_summary_free(DataSummary *summary);

/* Open stores. The members of other formats stay {0}. */
typedef struct {
    const DataFormat *format;
    DataSummary summary;
    TokenStore tokens;
    Windows windows;
    PairStore pairs;
    Masking masking;
    ChatStore chat;
} Dataset;

/* Text files on their way to becoming a store; see raw_data.h. It must not be moved. */
typedef struct {
    const DataFormat *format;
    Inputs inputs;
    CorpusFiles files;
    Tokenizer *earlier; /* the run's tokenizer as data.version=1 reads it; or NULL */
    TextCorpus text;
    PairCorpus pairs;
    ChatCorpus chat;
} RawData;

/* What data is checked against. */
typedef struct {
    const Config *config;
    const Tokenizer *tokenizer; /* may be NULL for a store of tokens */
    const char *owner;          /* of that tokenizer, for messages */
    const char *scratch;        /* a folder for temporary files */
    bool training;              /* data.holdout applies */
    bool new_run;               /* it is training data that the run has yet to begin on */
} DataCheck;

struct DataFormat {
    const char *samples, *content, *files; /* words for messages */
    const char *extension;                 /* of a store that is made from raw data */
    const char *order;                     /* data.order=auto */
    int64_t seq_len, shortest_seq_len;     /* data.seq_len=auto, and its least value */
    int sequences, arrays;                 /* in a sample, and of SampleBuffers */
    bool windows;   /* each sequence has seq_len + 1 tokens, rather than at most seq_len */
    bool sentences; /* it needs a sentence encoder's tokenizer, which its stores name */

    /* Only training data is subject to data.holdout. */
    bool (*open)(Dataset *data, const char *list, const Config *config, bool training,
                 Error *error);
    /* Finds, before a run, what would fail or spoil it later. */
    bool (*check)(Dataset *data, const DataCheck *check, Error *error);
    /* Appends the run's index-th sample. */
    bool (*add_sample)(Dataset *data, const Sampler *sampler, int64_t index, SampleBuffers *samples,
                       Error *error);
    /* Of its samples, however they are mixed. */
    Lengths (*lengths)(const DataSummary *summary, int64_t seq_len);
    /* Holds out from each source, in data that was opened with nothing held out. */
    bool (*mix)(Dataset *data, const Config *config, Error *error);

    /* A hash that changes whenever the store would. */
    bool (*hash_raw)(RawData *raw, const Tokenizer *tokenizer, uint64_t *hash, Error *error);
    /* Tokenizes and checks it all, and writes nothing yet. */
    bool (*read_raw)(RawData *raw, const DataCheck *check, DataSummary *summary, Error *error);
    /* As `mix`, for sources that have each been read. The summary has only their mixture. */
    bool (*mix_raw)(RawData *sources, const DataCheck *check, DataSummary *summary, Error *error);
    /* Writes the store, and tells the user of anything that was left out or may not be meant. */
    bool (*write_raw)(RawData *raw, const char *path, Error *error);
    bool raw_fingerprint; /* a run knows raw data by `hash_raw`, rather than by its store */
};

extern const DataFormat *const data_formats[FORMATS];
extern const DataFormat tokens_format, pairs_format, chat_format;

static inline int64_t auto_seq_len(const DataFormat *format, int64_t context) {
    return context < format->seq_len ? context : format->seq_len;
}

/* That of the run's objective. */
const DataFormat *config_format(const Config *config);

/* The sequences in each of the run's samples, and how many of SampleBuffers' arrays they fill. */
int sample_sequences(const Config *config);
int sample_arrays(const Config *config);

/* From a list of paths and patterns. Under data.weights or data.temperature, each group of the
 * training data's list is a source. Closing is safe after a failure, and on {0}. */
bool dataset_open(Dataset *data, const char *list, const Config *config, bool training,
                  Error *error);
void dataset_close(Dataset *data);

/* For mixing: the settings under which a source is measured, which borrow the config's text; what
 * is known of one from that; and the shares, once the format has held samples out. */
Config without_holdout(const Config *config);
Source source_of(const DataSummary *summary, int64_t tokens, const Config *config);
bool data_summary_mix(DataSummary *summary, const Config *config, Error *error);

/* Whether these are a micro-batch of the planned size. What passes may index the model's tables. */
bool batch_is_valid(const SampleBuffers *samples, const Config *config, BatchSize size);

/* What micro-batches of this many samples will hold: as they are mixed for training, or else as
 * they lie in the data. */
BatchSize batch_size_for(const Config *config, const DataSummary *summary, int64_t samples,
                         bool training);

/* "12 x 64 = 768 tokens", or "32 pairs". */
Label describe_samples(const Config *config, int64_t samples);

/* For the evaluator, which takes samples by their place in the data. */
bool add_window(Dataset *data, int64_t index, SampleBuffers *samples, Error *error);
bool add_conversation(Dataset *data, int64_t index, SampleBuffers *samples, Error *error);
Masking masking_of(const Config *config, const Specials *specials, int64_t vocabulary);
