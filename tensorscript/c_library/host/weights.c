// Reads or maps the file of weights, which must be the one that the library was written with.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

enum { PIECE_BYTES = 1 << 16 };

static char own_folder[PATH_MAX];

// The one copy that a process's models share, and how many of them there are.
static char *copy;
static long users;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The loader may have been given a relative path, so this cannot wait for a change of folder.
__attribute__((constructor)) static void find_own_folder(void) {
    Dl_info library;
    if (dladdr(own_folder, &library) && realpath(library.dli_fname, own_folder))
        strrchr(own_folder, '/')[1] = 0;
}

// The CRC-32 of zlib, eight bytes at a time.
static uint32_t checksum(const uint8_t *bytes, size_t count) {
    uint32_t tables[8][256], sum = ~0u;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t value = byte;
        for (int bit = 0; bit < 64; bit++) {
            value = value >> 1 ^ (value & 1 ? 0xEDB88320 : 0);
            tables[bit / 8][byte] = value;
        }
    }
    for (; count >= 8; count -= 8, bytes += 8) {
        uint64_t word = *(const uint64_t *)bytes ^ sum;
        sum = 0;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) sum ^= tables[7 - i][word >> 8 * i & 0xFF];
    }
    while (count--) sum = sum >> 8 ^ tables[0][(sum ^ *bytes++) & 0xFF];
    return ~sum;
}

static Error *system_error(const char *path) {
    return new_error(errno == ENOENT ? "FileNotFoundError" : "OSError", "%s: %m", path);
}

static Error *wrong_file(const char *path, const char *what) {
    return new_error("ArchiveError",
                     "%s is damaged, or is not this library's weights: its %s differs", path, what);
}

static Error *read_exactly(int file, const char *path, char *bytes, size_t count) {
    while (count) {
        ssize_t done = TEMP_FAILURE_RETRY(read(file, bytes, count));
        if (done <= 0) return done ? system_error(path) : wrong_file(path, "size");
        bytes += done, count -= done;
    }
    return NULL;
}

static Error *load(const Program *program, int file, const char *path, bool is_mapped,
                   char **weights) {
    size_t bytes = program->weights_bytes;
    char *pages = is_mapped
                      ? mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0)
                      : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (pages == MAP_FAILED) return system_error(path);
    Error *error = is_mapped ? NULL : read_exactly(file, path, pages, bytes);
    if (!error && checksum((const uint8_t *)pages, bytes) != program->weights_checksum)
        error = wrong_file(path, "checksum");
    if (error) munmap(pages, bytes);
    else *weights = pages;
    return error;
}

static Error *compare_with_copy(const Program *program, int file, const char *path) {
    char *piece = malloc(PIECE_BYTES);
    Error *error = piece ? NULL : &NO_MEMORY;
    for (size_t done = 0, bytes = program->weights_bytes; !error && done < bytes;
         done += PIECE_BYTES) {
        size_t count = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        error = read_exactly(file, path, piece, count);
        if (!error && memcmp(piece, copy + done, count)) error = wrong_file(path, "checksum");
    }
    free(piece);
    return error;
}

static Error *share_copy(const Program *program, int file, const char *path, char **weights) {
    pthread_mutex_lock(&lock);
    Error *error =
        copy ? compare_with_copy(program, file, path) : load(program, file, path, false, &copy);
    if (!error) *weights = copy, users++;
    pthread_mutex_unlock(&lock);
    return error;
}

Error *open_weights(const Program *program, const char *path, bool is_mapped, char **weights) {
    char beside[2 * PATH_MAX];
    snprintf(beside, sizeof beside, "%s%s", own_folder, program->weights_name);
    path = path ? path : beside;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return system_error(path);
    struct stat status;
    bool has_size = !fstat(file, &status) && status.st_size == (off_t)program->weights_bytes;
    Error *error = !has_size   ? wrong_file(path, "size")
                   : is_mapped ? load(program, file, path, true, weights)
                               : share_copy(program, file, path, weights);
    close(file);
    return error;
}

void close_weights(const Program *program, char *weights) {
    pthread_mutex_lock(&lock);
    if (weights == copy && !--users) copy = NULL;
    if (weights != copy) munmap(weights, program->weights_bytes);
    pthread_mutex_unlock(&lock);
}
