/* Reading, durably replacing, and locking files. A file that cannot be read is BAD_INPUT, and a
 * failed write is FAILURE. The caller closes a descriptor that is returned; -1 comes with errno. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

/* A read-only view of a whole file, valid until it is closed. Closing {0} does nothing. */
typedef struct {
    Bytes bytes;
    void *address;   /* NULL where the bytes are lent from memory */
    char *read_once; /* that memory, if no part of it is read again after mapping_release */
} Mapping;

/* A temporary file that is gone once closed, in the nearest folder at or above a path. */
int file_unnamed(const char *near);

/* Open for reading. A pipe, or "-" for standard input, is first copied to an unnamed file, until it
 * ends or passes `most` bytes. */
int file_open_whole(const char *path, int64_t most);
bool mapping_open(Mapping *mapping, const char *path, Error *error);
void mapping_close(Mapping *mapping);

/* These refuse a file of more than `most` bytes, a whole number of MiB. */
bool mapping_open_within(Mapping *mapping, const char *path, int64_t most, Error *error);
bool size_check(size_t size, int64_t most, const char *name, Error *error);

/* Takes the pages read so far out of this process's resident memory. They stay readable. */
void mapping_evict(const Mapping *mapping);

/* The same once a part has been read. Of memory that is read once, that part is given up. */
void mapping_release(const Mapping *mapping, Bytes part);

/* Whether a file can be read, and has exactly this content. */
bool file_holds(const char *path, Bytes content);

/* Size and modification time, which every write changes. */
typedef struct {
    int64_t size, modified;
} FileStamp;

FileStamp file_stamp(int descriptor);

/* Fails if the file has been written to since the stamp was taken. */
bool file_unchanged(int descriptor, FileStamp stamp, const char *path, Error *error);

/* A file that appears under its name whole and on disk, or not at all. What a killed process leaves
 * of one is removed when the next is written in that folder. */
typedef struct {
    FILE *stream;
    int cause; /* errno of the first failed write */
    Path path, temporary;
} NewFile;

bool new_file_open(NewFile *file, const char *path, Error *error);
void new_file_write(NewFile *file, const void *data, size_t size);
/* Either of these ends the file; discarding it afterwards does nothing. */
bool new_file_commit(NewFile *file, Error *error);
void new_file_discard(NewFile *file);

/* A folder whose files need be on disk only once all are written, as one that is then renamed.
 * While it is open, the NewFiles that this thread commits directly in it are synced only by
 * draft_sync, which costs a disk far fewer waits. A thread has one at a time. */
typedef struct {
    Path folder;
    int unsynced[32], count; /* descriptors; any further file is synced at once */
} Draft;

/* Makes the folder too. */
bool draft_open(Draft *draft, const char *folder, Error *error);
/* Either of these ends the draft. Closing it afterwards, or closing {0}, does nothing. */
bool draft_sync(Draft *draft, Error *error);
void draft_close(Draft *draft);

bool file_replace(const char *path, Bytes content, Error *error);
bool link_replace(const char *path, const char *target, Error *error);

/* Both make the folder too. A clone is a hard link where the file system allows one. */
bool file_copy(const char *from, const char *to, Error *error);
bool file_clone(const char *from, const char *to, Error *error);

/* Renames, then makes the new name durable. */
bool file_rename(const char *from, const char *to, Error *error);

/* Writes it all, or leaves errno set. */
bool file_write_all(int descriptor, Bytes content);

/* For the errno of a failed creation: a full or broken disk is FAILURE, a bad path BAD_INPUT. */
ErrorKind write_error_kind(int number);

/* With its parents; it may exist. */
bool folder_create(const char *path, Error *error);

/* Removes a file, a link or a folder with all in it, as far as it can. False, with errno set, if
 * any of it is left. */
bool tree_remove(const char *path);

/* The same, with an Error. */
bool tree_clear(const char *path, Error *error);

/* The lock lasts until the descriptor is closed. errno is EWOULDBLOCK if another process has it. */
int file_lock(const char *path);

/* Explains any other failure of file_lock, from errno. Returns false. */
bool file_lock_refuse(const char *path, Error *error);
