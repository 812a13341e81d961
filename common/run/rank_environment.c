#include "common/run/rank_environment.h"

#include "common/base/buffer.h"
#include "common/base/path.h"

#include <stdlib.h>
#include <unistd.h>

#define PACKED "OMPI_MILLRACE_"

/* Copies each variable whose name starts with `chosen`, with `to` for the name's first `cut` bytes.
 * They are listed first, since setenv may move the environment. */
static bool copy_variables(const char *chosen, size_t cut, const char *to, bool overwrite,
                           Error *error) {
    SCOPED(buffer_free) Buffer list = {0};
    for (char **entry = environ; *entry; entry++)
        if (bytes_start_with(bytes_of(*entry), chosen) && strchr(*entry, '='))
            buffer_append(&list, *entry + cut, strlen(*entry + cut) + 1);
    bool ok = buffer_check(&list, error);
    for (size_t at = 0; ok && at < list.size; at += strlen(list.data + at) + 1) {
        const char *entry = list.data + at, *sign = strchr(entry, '=');
        const Path name = path_format("%s%.*s", to, (int)(sign - entry), entry);
        ok = setenv(name.text, sign + 1, overwrite) == 0 ||
             FAIL_ERRNO(error, FAILURE, "cannot set the variable '%s'", name.text);
    }
    return ok;
}

bool environment_pack(Error *error) {
    static const char *const ours[] = {"MILLRACE_", "NCCL_", "CUDA_", "CUBLAS", "NVIDIA_TF32_"};
    for (size_t i = 0; i < LENGTH(ours); i++)
        if (!copy_variables(ours[i], 0, PACKED, true, error)) return false;
    return true;
}

bool environment_unpack(Error *error) {
    return copy_variables(PACKED, strlen(PACKED), "", false, error);
}
