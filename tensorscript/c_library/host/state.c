// The state stays in native code's own form between calls. A call that fails leaves its counts
// wrong, so they are not used: whatever the state can reach is kept, and the rest is freed.

#include <stdlib.h>
#include <string.h>

#include "host.h"

// The image is described in state_image.py.
bool load_state(const Program *program, const char *weights, Word *ring, Word **row) {
    const Word *image = (const Word *)(weights + program->state_offset);
    Word block_count = *image++, link_count = *image++;
    const char *contents = (const char *)(image + 2 * block_count + 3 * link_count);
    Word **blocks = malloc(block_count * sizeof *blocks);
    if (!blocks) return false;
    for (Word i = 0; i < block_count; i++, image += 2) {
        Word bytes = image[0];
        if (!(blocks[i] = new_block(i ? ring : NULL, bytes))) {
            free(blocks);
            return false;
        }
        blocks[i][BLOCK_ITEM_WORDS] = image[1];
        memcpy(contents_of(blocks[i]), contents, bytes);
        contents += bytes;
        if (!i) *row = contents_of(blocks[i]);
    }
    for (Word i = 0; i < link_count; i++, image += 3)
        ((Word *)contents_of(blocks[image[0]]))[image[1]] += (Word)blocks[image[2]];
    free(blocks);
    return true;
}

static void keep_block(Word *block, Word *ring) {
    block[BLOCK_COUNT] = IMMORTAL;
    move_block(block, ring);
}

static void keep_tensor(Call *call, const Layout *layout, Word *words, Word *ring) {
    Word owner = words[TENSOR_OWNER];
    if (owner > 0) keep_block((Word *)owner, ring);
    if (owner > 0 || owner == UNDEFINED_OWNER) return;
    // It is a constant or the caller's. All views of one argument share its copy.
    Span own = span_of(words, (layout->words - TENSOR_SIZES) / 2, layout->item_bytes);
    Span *span = owner <= FIRST_FOREIGN_OWNER ? (Span *)((FIRST_FOREIGN_OWNER - owner) & ~1) : &own;
    if (!span->copy) {
        size_t bytes = span->high - span->low;
        span->copy = block_of(memcpy(take(call, ring, bytes, 1), span->low, bytes));
    }
    words[TENSOR_OWNER] = (Word)span->copy;
    words[TENSOR_ADDRESS] += (Word)contents_of(span->copy) - (Word)span->low;
}

static void keep(Call *call, const Layout *layout, Word *words, Word *ring) {
    if (layout->words > 1) keep_tensor(call, layout, words, ring);
    if (!layout->item || !*words) return;
    Word *list = (Word *)*words, *items = (Word *)list[BLOCK_ITEMS];
    keep_block(list, ring);
    if (list[BLOCK_STORE]) keep_block((Word *)list[BLOCK_STORE], ring);
    if (list[BLOCK_ITEM_WORDS] < 0) return;
    for (Word i = 0; i < list[BLOCK_LENGTH]; i++)
        keep(call, layout->item, items + i * layout->item->words, ring);
}

void keep_state(Call *call, const Program *program, Word *row, Word *ring) {
    move_ring(ring, call->dropped.header);
    for (int leaf = 0; leaf < program->state_leaf_count;
         row += program->state_leaves[leaf++]->words)
        keep(call, program->state_leaves[leaf], row, ring);
}
