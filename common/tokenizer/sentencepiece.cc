#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <exception>
#include <memory>

#include "common/tokenizer/sentencepiece.h"

struct SentencePieceModel : sentencepiece::SentencePieceProcessor {};

namespace {

class Sentences : public sentencepiece::SentenceIterator {
  public:
    Sentences(char *const *sentences, size_t count) : next(sentences), end(sentences + count) {
        if (next != end) current = *next;
    }
    bool done() const override {
        return next == end;
    }
    void Next() override {
        if (++next != end) current = *next;
    }
    const std::string &value() const override {
        return current;
    }
    sentencepiece::util::Status status() const override {
        return {};
    }

  private:
    char *const *next, *const *end;
    std::string current;
};

/* No exception may reach C. */
template <typename Body> bool attempt(const char *what, Error *error, Body body) {
    try {
        const sentencepiece::util::Status status = body();
        return status.ok() || FAIL(error, BAD_INPUT, "%s: %s", what, status.ToString().c_str());
    } catch (const std::exception &cause) {
        return FAIL(error, FAILURE, "%s: %s", what, cause.what());
    }
}

} // namespace

SentencePieceModel *sentencepiece_load(Bytes model, Error *error) {
    std::unique_ptr<SentencePieceModel> pieces;
    const bool ok = attempt("not a SentencePiece model", error, [&] {
        pieces = std::make_unique<SentencePieceModel>();
        return pieces->LoadFromSerializedProto({model.data, model.size});
    });
    return ok ? pieces.release() : nullptr;
}

void sentencepiece_destroy(SentencePieceModel *pieces) {
    delete pieces;
}

bool sentencepiece_encode(const SentencePieceModel *pieces, Bytes text, Buffer *ids, Error *error) {
    return attempt("SentencePiece", error, [&] {
        std::vector<int> found;
        auto status = pieces->Encode({text.data, text.size}, &found);
        buffer_append(ids, found.data(), found.size() * sizeof(int));
        return status;
    });
}

bool sentencepiece_train(char *const *sentences, size_t count, int64_t size, Buffer *model,
                         Error *error) {
    return attempt("SentencePiece cannot train on this text", error, [&] {
        /* The threads divide its sums, so their number is fixed for the same model everywhere. */
        const std::unordered_map<std::string, std::string> options = {
            {"model_type", "unigram"},
            {"vocab_size", std::to_string(size)},
            {"hard_vocab_limit", "false"},
            {"num_threads", "16"},
            {"minloglevel", "2"}};
        Sentences iterator(sentences, count);
        std::string content;
        auto status = sentencepiece::SentencePieceTrainer::Train(options, &iterator, &content);
        buffer_append(model, content.data(), content.size());
        return status;
    });
}
