#include "common/data/stores/prepared_folder.h"

#include "common/base/list.h"
#include "common/base/random.h"
#include "common/data/stores/token_shard.h"

#include <sys/stat.h>

bool prepared_check(const char *paths, uint64_t *stamp, Error *error) {
    Path path, folder = {.text = ""};
    if (stamp) *stamp = 0;
    while (list_next(&paths, &path)) {
        if (!path_is_tokens(path.text) || strcmp(path_parent(path.text).text, folder.text) == 0)
            continue;
        folder = path_parent(path.text);
        if (path_exists(path_join(folder.text, REPLACING_FILE).text))
            return FAIL(error, BAD_INPUT,
                        "%s is half prepared; let 'millrace prepare' finish, or if it has ended, "
                        "run it again",
                        path_short(folder.text));
        struct stat status;
        if (stamp && stat(path_join(folder.text, PREPARED_FILE).text, &status) == 0)
            *stamp = random_at(random_at(*stamp, status.st_ino),
                               (uint64_t)(status.st_mtim.tv_sec ^ status.st_mtim.tv_nsec));
    }
    return true;
}
