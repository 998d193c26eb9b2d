// An allocator that puts each block between two pages that cannot be touched, and never uses a
// freed block's pages again. It aborts if the room between a block's size and its end was written.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FILLER = 0xA5 };

int64_t live_blocks;

static size_t whole_pages(size_t bytes) { return (bytes + getpagesize() - 1) & -getpagesize(); }

// It gives the first of these bytes, which end at a guard or else start at one.
char *between_guards(size_t bytes, int ends_at_guard) {
    size_t page = getpagesize(), inside = whole_pages(bytes);
    char *first = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (first == MAP_FAILED || mprotect(first + page, inside, PROT_READ | PROT_WRITE)) return NULL;
    return first + page + (ends_at_guard ? inside - bytes : 0);
}

void *guarded_aligned_alloc(size_t alignment, size_t bytes) {
    char *start = between_guards(alignment + bytes, 1);
    if (!start) return NULL;
    char *block = (char *)memset(start, FILLER, alignment + bytes) + alignment;
    ((size_t *)block)[-1] = bytes;
    __atomic_add_fetch(&live_blocks, 1, __ATOMIC_RELAXED);
    return block;
}

void *guarded_malloc(size_t bytes) { return guarded_aligned_alloc(HEADER_BYTES, bytes); }

void guarded_free(unsigned char *block) {
    size_t bytes = ((size_t *)block)[-1];
    for (size_t i = HEADER_BYTES + ((int64_t *)block)[BLOCK_BYTES]; i < bytes; i++)
        if (block[i] != FILLER) abort();
    size_t length = whole_pages(bytes + 1);
    mmap(block + bytes - length, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    __atomic_sub_fetch(&live_blocks, 1, __ATOMIC_RELAXED);
}
