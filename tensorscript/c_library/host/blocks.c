// Memory in the form of native code's own blocks, so that either side can hold the other's.

#include <stdlib.h>
#include <string.h>

#include "host.h"

enum { ALIGNMENT = 64 };

void start_ring(Word *anchor) { anchor[BLOCK_PREVIOUS] = anchor[BLOCK_NEXT] = (Word)anchor; }

void move_block(Word *block, Word *ring) {
    Word *previous = (Word *)block[BLOCK_PREVIOUS], *next = (Word *)block[BLOCK_NEXT];
    previous[BLOCK_NEXT] = (Word)next;
    next[BLOCK_PREVIOUS] = (Word)previous;
    next = (Word *)ring[BLOCK_NEXT];
    block[BLOCK_PREVIOUS] = (Word)ring;
    block[BLOCK_NEXT] = (Word)next;
    next[BLOCK_PREVIOUS] = ring[BLOCK_NEXT] = (Word)block;
}

void move_ring(Word *anchor, Word *ring) {
    while (anchor[BLOCK_NEXT] != (Word)anchor) move_block((Word *)anchor[BLOCK_NEXT], ring);
}

void empty_ring(Word *anchor) {
    for (Word *block = (Word *)anchor[BLOCK_NEXT], *next; block != anchor; block = next) {
        next = (Word *)block[BLOCK_NEXT];
        free(block);
    }
    start_ring(anchor);
}

Word *new_block(Word *ring, size_t bytes) {
    if (bytes > SIZE_LIMIT) return NULL;
    Word *block = aligned_alloc(ALIGNMENT, (HEADER_BYTES + bytes + ALIGNMENT - 1) & -ALIGNMENT);
    if (!block) return NULL;
    memset(block, 0, HEADER_BYTES);
    block[BLOCK_COUNT] = IMMORTAL;
    block[BLOCK_BYTES] = bytes;
    start_ring(block);
    if (ring) move_block(block, ring);
    return block;
}

void start_call(Call *call) {
    call->error = NULL;
    call->dict_depth = 0;
    call->is_step = false;
    call->watched = NULL;
    call->given = call->apart = NULL;
    start_ring(call->scratch.header);
    start_ring(call->result.header);
    start_ring(call->dropped.header);
}

void *take(Call *call, Word *ring, size_t count, size_t size) {
    size_t bytes;
    Word *block = __builtin_mul_overflow(count, size, &bytes) ? NULL : new_block(ring, bytes);
    if (!block) {
        call->error = &NO_MEMORY;
        longjmp(call->exit, 1);
    }
    return contents_of(block);
}

void *take_zeroed(Call *call, Word *ring, size_t count, size_t size) {
    return memset(take(call, ring, count, size), 0, count * size);
}

void free_answer(const void *answer) {
    if (!answer || answer == &NO_MEMORY) return;
    empty_ring(block_of(answer));
    free(block_of(answer));
}

Span span_of(const Word *tensor, int rank, int item_bytes) {
    char *first = (char *)tensor[TENSOR_ADDRESS];
    const Word *sizes = tensor + TENSOR_SIZES, *strides = sizes + rank;
    Span span = {first, first + item_bytes, NULL};
    for (int axis = 0; axis < rank; axis++) {
        if (!sizes[axis]) return (Span){first, first, NULL};
        Word reach = (sizes[axis] - 1) * strides[axis] * item_bytes;
        *(reach < 0 ? &span.low : &span.high) += reach;
    }
    return span;
}

bool is_dense(const Word *tensor, int rank) {
    const Word *sizes = tensor + TENSOR_SIZES, *strides = sizes + rank;
    Word inside = 1;
    bool is_in_order = true;
    for (int axis = rank - 1; axis >= 0; inside *= sizes[axis--])
        is_in_order &= sizes[axis] == 1 || strides[axis] == inside;
    return is_in_order || !inside;
}

Word **cursors_in_row(Call *call, const Type *type, Word *row) {
    Word **cursors = take(call, call->scratch.header, type->leaf_count, sizeof *cursors);
    for (int leaf = 0; leaf < type->leaf_count; row += type->leaves[leaf++]->words)
        cursors[leaf] = row;
    return cursors;
}
