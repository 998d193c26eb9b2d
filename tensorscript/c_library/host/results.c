// From native code's words to C values, which share no memory with the arguments or the state.

#include <string.h>

#include "host.h"

static void skip(const Type *type, Word **cursors) {
    for (int leaf = 0; leaf < type->leaf_count; leaf++) cursors[leaf] += type->leaves[leaf]->words;
}

static char *read_text(Call *call, const Word *words) {
    const int32_t *points = (int32_t *)words[TENSOR_ADDRESS];
    Word length = words[TENSOR_SIZES], stride = words[TENSOR_SIZES + 1];
    char *text = take(call, call->result.header, length + 1, 4), *end = text;
    for (Word i = 0; i < length; i++) {
        if (!points[i * stride])
            fail(call, "ValueError", "a C string cannot hold a null character");
        end += encode_utf8(points[i * stride], end);
    }
    *end = 0;
    return text;
}

static char *gather(char *out, const char *in, const Word *sizes, const Word *strides, int rank,
                    int item_bytes) {
    if (!rank || (rank == 1 && *strides == 1)) {
        size_t bytes = (rank ? *sizes : 1) * item_bytes;
        return (char *)memcpy(out, in, bytes) + bytes;
    }
    for (Word i = 0; i < *sizes; i++, in += *strides * item_bytes)
        out = gather(out, in, sizes + 1, strides + 1, rank - 1, item_bytes);
    return out;
}

static void read_tensor(Call *call, const Type *type, Tensor *tensor, const Word *words) {
    int rank = type->rank;
    Word count = 1, *block = (Word *)words[TENSOR_OWNER];
    char *data = (char *)words[TENSOR_ADDRESS];
    for (int axis = 0; axis < rank; axis++)
        count *= tensor->shape[axis] = words[TENSOR_SIZES + axis];
    bool is_in_order = is_dense(words, rank);
    if (count > COPIED_BYTES / type->item_bytes && is_in_order && (Word)block > 0 &&
        !is_ours(block) && !call->is_step) {
        move_block(block, call->result.header);
        tensor->data = data;
        return;
    }
    const Word *sizes = words + TENSOR_SIZES, one = 1;
    tensor->data = take(call, call->result.header, count, type->item_bytes);
    if (is_in_order) gather(tensor->data, data, &count, &one, 1, type->item_bytes);
    else gather(tensor->data, data, sizes, sizes + rank, rank, type->item_bytes);
}

// A program may hand on what a graph from elsewhere gave it.
static void require_valid(Call *call, bool holds) {
    if (!holds) fail(call, "ValueError", "the IR is unsafe: a result does not fit its type");
}

// The cursors of the items of each of a value's lists. The first `columns` have `length` items.
static Word **open_lists(Call *call, const Type *type, Word **cursors, int columns, Word length) {
    Word **items = take(call, call->scratch.header, type->leaf_count, sizeof *items);
    for (int leaf = 0; leaf < type->leaf_count; leaf++) {
        const Word *list = (Word *)*next_words(cursors + leaf, 1);
        require_valid(call, leaf >= columns || list[BLOCK_LENGTH] >= length);
        items[leaf] = (Word *)list[BLOCK_ITEMS];
    }
    return items;
}

static bool is_hole(const Word *holes, Word position) {
    Word flag = HOLE_FLAGS + position;
    return holes && flag < holes[BLOCK_LENGTH] && ((Word *)holes[BLOCK_ITEMS])[flag];
}

static void read_sequence(Call *call, const Type *type, Sequence *sequence, Word **cursors) {
    Word length = ((Word *)*cursors[0])[BLOCK_LENGTH];
    const Word *holes = type->kind == KIND_LIST ? NULL : (Word *)*cursors[type->leaf_count - 2];
    int columns = 0;
    for (int side = 0; side < type->field_count; side++) columns += columns_of(part(type, side));
    Word **items = open_lists(call, type, cursors, columns, length);
    for (int side = 0; side < type->field_count; items += columns_of(part(type, side++))) {
        const Type *item = part(type, side);
        char *values = take_zeroed(call, call->result.header, length, item->size);
        if (!side || type->kind == KIND_DICT) sequence->columns[side] = values;
        sequence->length = 0;
        for (Word i = 0; i < length; i++) {
            if (is_hole(holes, i)) skip(item, items);
            else read_value(call, item, values + sequence->length++ * item->size, items);
        }
    }
}

static void read_option(Call *call, const Type *type, void *value, Word **cursors) {
    Word chosen = *next_words(cursors++, 1);
    require_valid(call, chosen >= 0 && chosen < type->field_count);
    const Type *held = part(type, chosen);
    if (type->kind == KIND_UNION) {
        *(int *)value = chosen;
        value = field_at(type, chosen, value);
    } else if (held->kind != KIND_NONE && held->kind != KIND_TEXT) {
        value = *(void **)value = take_zeroed(call, call->result.header, 1, held->size);
    }
    for (int option = 0; option < type->field_count; cursors += part(type, option++)->leaf_count) {
        if (option == chosen) read_value(call, held, value, cursors);
        else skip(part(type, option), cursors);
    }
}

// The value starts as zeros.
void read_value(Call *call, const Type *type, void *value, Word **cursors) {
    switch (type->kind) {
    case KIND_NEVER:
    case KIND_NONE:
    case KIND_CONSTANT:
        break;
    case KIND_BOOL:
        *(bool *)value = *next_words(cursors, 1);
        break;
    case KIND_INT:
    case KIND_FLOAT:
        memcpy(value, next_words(cursors, 1), sizeof(Word));
        break;
    case KIND_TEXT:
        *(char **)value = read_text(call, next_words(cursors, TENSOR_SIZES + 2));
        break;
    case KIND_ELEMENT:
        memcpy(value, (void *)next_words(cursors, TENSOR_SIZES)[TENSOR_ADDRESS], type->size);
        break;
    case KIND_TENSOR:
        read_tensor(call, type, value, next_words(cursors, TENSOR_SIZES + 2 * type->rank));
        break;
    case KIND_TUPLE:
    case KIND_RECORD:
        for (int i = 0; i < type->field_count; cursors += part(type, i++)->leaf_count)
            read_value(call, part(type, i), field_at(type, i, value), cursors);
        break;
    case KIND_CELL:
        read_value(call, part(type, 0), value, open_lists(call, type, cursors, type->leaf_count, 1));
        break;
    case KIND_LIST:
    case KIND_DICT:
    case KIND_SET:
        read_sequence(call, type, value, cursors);
        break;
    case KIND_UNION:
    case KIND_OPTIONAL:
        read_option(call, type, value, cursors);
    }
}
