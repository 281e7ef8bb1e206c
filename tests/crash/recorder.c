/* Preloaded, this appends each change under the directory ROOT to the file LOG, for disk.py.
 * A lock on the log keeps its order the true one, over all threads and processes. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define ALSO(name, other) extern __typeof(other) other __attribute__((alias(#name)));

typedef struct {
    int log; /* -1 if the path is none of our business. */
    char path[2 * PATH_MAX];
} Change;

/* Without a name, the path of `fd` itself. */
static void resolve(char *path, int fd, const char *name) {
    char link[32] = "/proc/self/cwd";
    if (fd != AT_FDCWD) sprintf(link, "/proc/self/fd/%d", fd);
    ssize_t length = name && *name == '/' ? 0 : readlink(link, path, PATH_MAX - 1);
    snprintf(path + (length > 0 ? length : 0), PATH_MAX, "%s%s", name && length ? "/" : "",
             name ? name : "");
}

static void begin(Change *change, int fd, const char *name) {
    resolve(change->path, fd, name);
    change->log = -1;
    if (strncmp(change->path, ROOT, strlen(ROOT))) return;
    change->log = syscall(SYS_openat, AT_FDCWD, LOG, O_WRONLY | O_APPEND | O_CLOEXEC);
    while (flock(change->log, LOCK_EX) && errno == EINTR) {}
}

static long end(Change *change, long result, char kind, long at, const void *data, size_t size) {
    if (change->log < 0) return result;
    int error = errno;
    int64_t head[] = {kind, at, strlen(change->path), size};
    struct iovec parts[] = {{head, sizeof head}, {change->path, head[2]}, {(void *)data, size}};
    if (result >= 0) writev(change->log, parts, 3);
    flock(change->log, LOCK_UN); /* A child may share the descriptor by now. */
    close(change->log);
    errno = error;
    return result;
}

/* The arguments after `call` may use its `result`. */
#define RECORD(fd, name, call, ...) \
    Change change;                  \
    begin(&change, fd, name);       \
    long result = call;             \
    return end(&change, result, __VA_ARGS__)

int open(const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (!(flags & O_CREAT)) return syscall(SYS_openat, AT_FDCWD, name, flags, mode);
    RECORD(AT_FDCWD, name, syscall(SYS_openat, AT_FDCWD, name, flags, mode), 'c',
           flags & O_TRUNC, 0, 0);
}

ssize_t write(int fd, const void *data, size_t size) {
    RECORD(fd, 0, syscall(SYS_write, fd, data, size), 'w',
           change.log < 0 ? 0 : lseek(fd, 0, SEEK_CUR) - result, data, result);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t at) {
    RECORD(fd, 0, syscall(SYS_pwrite64, fd, data, size, at), 'w', at, data, result);
}

int ftruncate(int fd, off_t size) { RECORD(fd, 0, syscall(SYS_ftruncate, fd, size), 't', size, 0, 0); }

/* The real disk is spared. The delay lets an answer that does not wait for its sync overtake it. */
int fsync(int fd) {
    usleep(10000);
    RECORD(fd, 0, 0, 's', 0, 0, 0);
}

int mkdir(const char *name, mode_t mode) {
    RECORD(AT_FDCWD, name, syscall(SYS_mkdirat, AT_FDCWD, name, mode), 'd', 0, 0, 0);
}

int unlinkat(int fd, const char *name, int flags) {
    RECORD(fd, name, syscall(SYS_unlinkat, fd, name, flags), 'u', 0, 0, 0);
}

int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }

int rmdir(const char *name) { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

int linkat(int from, const char *old, int to, const char *new, int flags) {
    char source[2 * PATH_MAX];
    resolve(source, from, old);
    RECORD(to, new, syscall(SYS_linkat, from, old, to, new, flags), 'l', 0, source, strlen(source));
}

int link(const char *old, const char *new) { return linkat(AT_FDCWD, old, AT_FDCWD, new, 0); }

int rename(const char *old, const char *new) {
    char source[2 * PATH_MAX];
    resolve(source, AT_FDCWD, old);
    RECORD(AT_FDCWD, new, syscall(SYS_renameat2, AT_FDCWD, old, AT_FDCWD, new, 0), 'r', 0, source,
           strlen(source));
}

ALSO(open, open64)
ALSO(pwrite, pwrite64)
ALSO(ftruncate, ftruncate64)
ALSO(fsync, fdatasync)
