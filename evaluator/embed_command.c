/* `millrace embed`: a row of a .npy for each line of a text, in bounded memory. */
#include "common/base/number.h"
#include "common/base/text.h"
#include "common/input/source.h"
#include "common/store/npy.h"
#include "evaluator/commands.h"
#include "evaluator/embedding.h"
#include "evaluator/loaded.h"

#include <errno.h>

enum { CHUNK_LINES = 4096, CHUNK_BYTES = 4 << 20 };

static bool read_chunk(Source *source, Rows *lines, Error *error) {
    rows_clear(lines);
    for (Bytes line; rows_count(lines) < CHUNK_LINES && lines->data.size < CHUNK_BYTES;) {
        if (!source_line(source, &line, error)) return false;
        if (!line.data) break;
        rows_add(lines, text_trim(line));
    }
    return rows_check(lines, error);
}

static void write_header(NewFile *file, int64_t rows, int64_t width) {
    const NpyHeader header = npy_header("<f4", rows, width);
    if (fseek(file->stream, 0, SEEK_SET) != 0 && !file->cause) file->cause = errno;
    new_file_write(file, header.bytes, sizeof header.bytes);
}

static bool write_vectors(const Embedding *e, Source *source, NewFile *file, Error *error) {
    Rows lines = {0};
    Vectors vectors = {0};
    write_header(file, 0, 0);
    bool ok;
    while ((ok = read_chunk(source, &lines, error)) && rows_count(&lines) > 0 && !file->cause &&
           (ok = embed_texts(e, &lines, &vectors, error)))
        new_file_write(file, vectors.values,
                       (size_t)(vectors.rows * vectors.width) * sizeof(float));
    ticker_end(&e->pacer->ticker);
    write_header(file, e->pacer->done, e->pooling.width);
    rows_free(&lines);
    vectors_free(&vectors);
    return ok && (e->pacer->done > 0 || FAIL(error, BAD_INPUT, "%s is empty", source->name.text)) &&
           new_file_commit(file, error);
}

static bool embed(Loaded *l, char *const *operands, const char *out, Error *error) {
    if (!out || !*out) return FAIL(error, BAD_INPUT, "embed needs --out FILE.npy");
    if (!path_is_folder(path_parent(out).text) || path_is_folder(out))
        return FAIL(error, BAD_INPUT, "--out %s must name a file in a folder that exists", out);
    Pacer pacer = {0};
    Embedding e = {&l->instance, .pacer = &pacer};
    Source source;
    NewFile file = {0};
    bool ok = source_open_path(&source, operands[1], error) &&
              loaded_open(l, operands[0], FAMILY_MEXMA, error) &&
              pooling_read(&e.pooling, &l->model, error);
    e.tokenizer = l->model.tokenizer;
    if (ok) l->model.shape.mexma.head = (HeadShape){0};
    ok = ok && loaded_start(l, &(Purpose){.embed = true}, error) &&
         new_file_open(&file, out, error) && write_vectors(&e, &source, &file, error);
    if (ok)
        say("%s: %s x %s", out, label_count(pacer.done).text, label_count(e.pooling.width).text);
    new_file_discard(&file);
    pooling_free(&e.pooling);
    source_close(&source);
    return ok;
}

bool embed_command(int argc, char **argv, Error *error) {
    Loaded loaded = LOADED;
    const char *out = NULL;
    const Option options[] = {
        {"out", "FILE.npy", "Where the vectors go", .text = &out},
        DEVICE_OPTIONS(loaded.compute),
        {0},
    };
    Command command = {
        "embed",
        "MODEL TEXT --out FILE.npy [OPTION...]",
        "Writes one float32 row for each line of the file TEXT; - is standard input.\n"
        "MODEL is a folder or a Hugging Face hub id.",
        options,
        2,
        2};
    const bool ok = command_parse(&command, argc, argv, error) &&
                    (command.helped || embed(&loaded, command.operands, out, error));
    loaded_close(&loaded);
    return ok;
}
