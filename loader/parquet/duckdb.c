#include "loader/parquet/duckdb.h"

#include "common/base/environment.h"
#include "common/base/path.h"

#include <dlfcn.h>
#include <string.h>

#define LIBRARY "libduckdb.so"

static bool find(void *library, const char *name, void *function, Error *error) {
    const void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address ||
           FAIL(error, BAD_INPUT,
                "this DuckDB library has no %s; install one from " DUCKDB_RELEASES, name);
}

bool duckdb_load(DuckDb *duck, Error *error) {
    const char *named = ENVIRONMENT("MILLRACE_DUCKDB"), *conda = ENVIRONMENT("CONDA_PREFIX");
    const Path in_conda = path_format("%s/lib/" LIBRARY, conda ? conda : "");
    void *library = dlopen(named                                 ? named
                           : conda && path_exists(in_conda.text) ? in_conda.text
                                                                 : LIBRARY,
                           RTLD_NOW);
    if (!library)
        return FAIL(
            error, BAD_INPUT,
            "Parquet is read with DuckDB's C library, which cannot be loaded (%s); run 'conda "
            "install -c conda-forge libduckdb' in an active environment, or download " LIBRARY
            " from duckdb.org and set MILLRACE_DUCKDB to its path",
            dlerror());
#define FIND(result, name, parameters) &&find(library, "duckdb_" #name, &duck->name, error)
    return true DUCKDB_FUNCTIONS(FIND);
#undef FIND
}
