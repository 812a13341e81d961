#include "common/hub/digest.h"

#include "common/base/files.h"
#include "common/base/number.h"
#include "common/base/progress_bar.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

static bool is_digest(const char *etag) {
    const size_t digits = strspn(etag, "0123456789abcdef");
    return !etag[digits] && (digits == SHA1_DIGITS || digits == SHA256_DIGITS);
}

static bool add_content(EVP_MD_CTX *context, int descriptor, const char *name, Error *error) {
    const int64_t size = file_stamp(descriptor).size;
    char block[65536];
    ProgressBar progress_bar = {0};
    ssize_t got;
    for (int64_t at = 0; (got = pread(descriptor, block, sizeof block, at)) > 0; at += got) {
        EVP_DigestUpdate(context, block, (size_t)got);
        progress_bar_show(&progress_bar, (double)at / (double)size, "checking %s", path_name(name));
    }
    const bool ok = got == 0 || FAIL_ERRNO(error, FAILURE, "cannot read %s", path_short(name));
    progress_bar_end(&progress_bar);
    return ok;
}

bool digest_check(int descriptor, const char *etag, const char *name, bool *intact, Error *error) {
    *intact = true;
    if (!is_digest(etag)) return true;
    const bool git = strlen(etag) == SHA1_DIGITS;
    const Label head = label_format("blob %lld", (long long)file_stamp(descriptor).size);
    unsigned char digest[EVP_MAX_MD_SIZE] = {0};
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    const bool ok =
        ((context && EVP_DigestInit_ex(context, git ? EVP_sha1() : EVP_sha256(), NULL) &&
          EVP_DigestUpdate(context, head.text, git ? strlen(head.text) + 1 : 0)) ||
         FAIL(error, FAILURE, "OpenSSL cannot compute SHA-%s", git ? "1" : "256")) &&
        add_content(context, descriptor, name, error);
    if (ok) EVP_DigestFinal_ex(context, digest, NULL);
    EVP_MD_CTX_free(context);
    char found[SHA256_DIGITS + 1] = "";
    for (size_t i = 0; i < strlen(etag) / 2; i++) snprintf(found + 2 * i, 3, "%02x", digest[i]);
    *intact = strcmp(found, etag) == 0;
    return ok;
}

static Path record_of(const char *blob) {
    return path_format("%s/../.verified/%s", path_parent(blob).text, path_name(blob));
}

/* Includes the ctime, which no program can set back. */
static Label identity_of(int descriptor) {
    struct stat s;
    if (fstat(descriptor, &s) != 0) return (Label){.text = ""};
    return label_format("%llu %lld %lld.%09ld %lld.%09ld\n", (unsigned long long)s.st_ino,
                        (long long)s.st_size, (long long)s.st_mtim.tv_sec, s.st_mtim.tv_nsec,
                        (long long)s.st_ctim.tv_sec, s.st_ctim.tv_nsec);
}

/* The record only saves time, and the cache may be read-only. */
static void write_record(const char *blob, const char *identity) {
    const Path record = record_of(blob);
    Error ignored;
    if (is_digest(path_name(blob)) && folder_create(path_parent(record.text).text, &ignored))
        file_replace(record.text, bytes_of(identity), &ignored);
}

void digest_remember(const char *blob, int descriptor) {
    write_record(blob, identity_of(descriptor).text);
}

bool digest_check_blob(const char *blob, bool *intact, Error *error) {
    const int file = open(blob, O_RDONLY | O_CLOEXEC);
    *intact = false;
    if (file < 0) return errno == ENOENT || FAIL_ERRNO(error, BAD_INPUT, "%s", path_short(blob));
    const Label identity = identity_of(file);
    const bool known = *identity.text && file_holds(record_of(blob).text, bytes_of(identity.text));
    *intact = known;
    const bool ok = known || digest_check(file, path_name(blob), blob, intact, error);
    if (ok && *intact && !known) write_record(blob, identity.text);
    close(file);
    return ok;
}
