/* Preloaded, it makes each read of a loader wait as on a distant file system. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
ssize_t pread(int descriptor, void *to, size_t bytes, off_t offset) {
    ssize_t (*real)(int, void *, size_t, off_t);
    *(void **)&real = dlsym(RTLD_NEXT, "pread");
    if (strstr(program_invocation_short_name, "loader"))
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    return real(descriptor, to, bytes, offset);
}
