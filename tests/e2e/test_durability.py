"""What is on disk by the time that a model's folder gets its name."""

import pytest

from harness import nonempty
from ld_preload import preload

# Notes each sync and rename, with the inode and its bytes or entries at that moment.
NOTING = r"""
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static void note(const char *what, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) return;
    DIR *folder = opendir(path);
    long size = folder ? -2 : status.st_size;
    while (folder && readdir(folder)) size++;
    if (folder) closedir(folder);
    int notes = open(getenv("NOTES"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(notes, "%s %lu %ld\n", what, (unsigned long)status.st_ino, size);
    close(notes);
}
int fsync(int file) {
    char link[32];
    sprintf(link, "/proc/self/fd/%d", file);
    note("sync", link);
    return syscall(SYS_fsync, file);
}
int rename(const char *from, const char *to) {
    note("rename", from);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""

# By the time of its sync, the file has been written, closed and given its name.
FAILING = r"""
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) {
    char link[32], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0) return -1;
    if (fnmatch("*/checkpoints/*/config.json", path, 0) == 0) return errno = EIO, -1;
    return syscall(SYS_fsync, file);
}
"""


def state(path):
    size = len(list(path.iterdir())) if path.is_dir() else path.stat().st_size
    return f"{path.stat().st_ino} {size}"


# An encoder has files in subfolders.
@pytest.mark.parametrize(("fixture", "names"), [("work", ("best", "final")), ("mexma", ("final",))])
def test_a_model_is_synced_whole_before_it_is_named(request, fixture, names):
    work = request.getfixturevalue(fixture)
    work.run(
        *("train.steps=4", "train.warmup=0", "eval.initial=false", "eval.every=0"),
        *("checkpoint.every=0", "checkpoint.snapshot_every=4"),
        env=preload(work, NOTING) | {"NOTES": str(work / "notes")},
    )
    notes = (work / "notes").read_text().splitlines()
    for name in ("checkpoints/step-4", "snapshots/step-4", *names):
        folder = work / "run" / name
        before = notes[: notes.index(f"rename {state(folder)}")]
        for path in (folder, *nonempty(list(folder.rglob("*")))):
            assert f"sync {state(path)}" in before, path
        # Once in all, and once by the rank that writes each file of tensors.
        syncs = sum(note.startswith(f"sync {folder.stat().st_ino} ") for note in before)
        assert syncs <= 1 + len(list(folder.glob("*.safetensors"))), name


def test_a_checkpoint_whose_late_sync_fails_gets_no_name(work):
    settings = ("train.warmup=0", "run.evaluators=0")
    work.run(*settings, "train.steps=2")
    failed = work.run(*settings, "train.steps=4", env=preload(work, FAILING), status=1)
    assert "step 4 was not saved" in failed.stderr
    assert "Input/output error" in failed.stderr
    assert [path.name for path in (work / "run/checkpoints").glob("step-*")] == ["step-2"]
