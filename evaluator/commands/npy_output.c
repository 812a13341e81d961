#include "evaluator/commands/npy_output.h"

#include "common/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40, READER_SECONDS = 60 };

static bool same_file(const struct stat *a, const char *path) {
    struct stat b;
    return stat(path, &b) == 0 && a->st_dev == b.st_dev && a->st_ino == b.st_ino;
}

/* Unlike realpath, it follows a link to a file that is yet to be made. */
static Path follow_links(const char *name) {
    Path path = path_format("%s", name);
    for (int i = 0; i < MOST_LINKS; i++) {
        Path target = {.text = ""};
        if (readlink(path.text, target.text, sizeof target.text - 1) <= 0) break;
        path = *target.text == '/' ? target : path_join(path_parent(path.text).text, target.text);
    }
    return path;
}

static bool check_replaceable(const char *name, Error *error) {
    SCOPED(mapping_close) Mapping file = {0};
    return mapping_open(&file, name, error) &&
           (file.bytes.size == 0 || bytes_start_with(file.bytes, "\x93NUMPY") ||
            FAIL(error, BAD_INPUT,
                 "--out %s would replace a file that is not a .npy; choose another name, "
                 "or remove it first",
                 name));
}

static bool is_input(const struct stat *output, const char *input) {
    return same_file(output, strcmp(input, "-") == 0 ? "/proc/self/fd/0" : input);
}

bool npy_output_choose(NpyOutput *o, const char *name, const char *input, Error *error) {
    *o = (NpyOutput){.path = follow_links(name)};
    struct stat status;
    const bool exists = stat(name, &status) == 0;
    if (!exists && errno == ELOOP) return FAIL_ERRNO(error, BAD_INPUT, "--out %s", name);
    if (exists ? S_ISDIR(status.st_mode) : !path_is_folder(path_parent(o->path.text).text))
        return FAIL(error, BAD_INPUT, "--out %s must name a file in a folder that exists", name);
    if (!exists) return true;
    if (!S_ISCHR(status.st_mode) && is_input(&status, input))
        return FAIL(error, BAD_INPUT, "--out %s is the input; choose another name", name);
    /* A link to a descriptor, such as /dev/stdout, may lead to something that has no name. */
    o->through = !S_ISREG(status.st_mode) || !same_file(&status, o->path.text);
    if (o->through) o->path = path_format("%s", name);
    return !S_ISREG(status.st_mode) || check_replaceable(name, error);
}

bool npy_output_is(const NpyOutput *o, const char *path) {
    const Path other = follow_links(path);

    return strcmp(path_name(o->path.text), path_name(other.text)) == 0 &&
           path_same(path_parent(o->path.text).text, path_parent(other.text).text);
}

static bool open_sink(NpyOutput *o, Error *error) {
    const char *name = o->path.text;
    struct stat status;
    const bool is_pipe = stat(name, &status) == 0 && S_ISFIFO(status.st_mode);
    int sink;
    for (const double deadline = clock_now() + READER_SECONDS;
         (sink = open(name, O_WRONLY | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)) < 0 &&
         errno == ENXIO && is_pipe;
         clock_sleep(0.02))
        if (clock_now() > deadline)
            return FAIL(
                error, BAD_INPUT,
                "--out %s is a pipe that nothing has opened in %d s; start its reader first", name,
                READER_SECONDS);
    if (sink >= 0 && fcntl(sink, F_SETFL, 0) == 0) o->sink = fdopen(sink, "w");
    if (o->sink) return true;
    error_set_errno(error, BAD_INPUT, "cannot write %s", name);
    if (sink >= 0) close(sink);
    return false;
}

bool npy_output_open(NpyOutput *o, Error *error) {
    if (!o->through) {
        const bool ok = new_file_open(&o->file, o->path.text, error);
        o->stream = o->file.stream;
        return ok;
    }
    if (!open_sink(o, error)) return false;
    const int spool = file_unnamed(path_temporary());
    o->stream = spool >= 0 ? fdopen(spool, "w+") : NULL;
    return o->stream || FAIL_ERRNO(error, FAILURE, "cannot make a file in %s", path_temporary());
}

static bool refuse_write(const NpyOutput *o, Error *error) {
    return o->through ? FAIL_ERRNO(error, FAILURE, "cannot hold the result in %s", path_temporary())
                      : FAIL_ERRNO(error, FAILURE, "cannot write %s", path_short(o->path.text));
}

bool npy_output_write(NpyOutput *o, Bytes content, Error *error) {
    return fwrite(content.data, 1, content.size, o->stream) == content.size ||
           refuse_write(o, error);
}

bool npy_output_rewind(NpyOutput *o, Error *error) {
    return fseek(o->stream, 0, SEEK_SET) == 0 || refuse_write(o, error);
}

bool npy_output_commit(NpyOutput *o, Error *error) {
    if (!o->through) return new_file_commit(&o->file, error);
    if (!npy_output_rewind(o, error)) return false;
    char block[65536];
    while (!feof(o->stream) && !ferror(o->stream) && !ferror(o->sink))
        fwrite(block, 1, fread(block, 1, sizeof block, o->stream), o->sink);
    return (!ferror(o->stream) && !ferror(o->sink) && fflush(o->sink) == 0) ||
           FAIL_ERRNO(error, FAILURE, "cannot write %s", o->path.text);
}

void npy_output_close(NpyOutput *o) {
    new_file_discard(&o->file);
    if (o->through && o->stream) fclose(o->stream);
    if (o->sink) fclose(o->sink);
}
