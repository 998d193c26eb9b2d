// Maps the file of weights, once it is known to be the one that the library was written with.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

static char own_folder[PATH_MAX];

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

Error *map_weights(const Program *program, const char *path, char **weights) {
    char beside[2 * PATH_MAX];
    snprintf(beside, sizeof beside, "%s%s", own_folder, program->weights_name);
    path = path ? path : beside;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return new_error(errno == ENOENT ? "FileNotFoundError" : "OSError", "%s: %m", path);
    struct stat status;
    size_t bytes = program->weights_bytes;
    bool has_size = !fstat(file, &status) && (size_t)status.st_size == bytes;
    void *mapped = has_size ? mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0) : NULL;
    Error *error = mapped == MAP_FAILED ? new_error("OSError", "%s: %m", path) : NULL;
    close(file);
    if (error) return error;
    *weights = mapped;
    if (has_size && checksum(mapped, bytes) == program->weights_checksum) return NULL;
    return new_error("ArchiveError",
                     "%s is damaged, or is not this library's weights: its %s differs", path,
                     has_size ? "checksum" : "size");
}
