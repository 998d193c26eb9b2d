// From C values to native code's words. The code trusts those, so everything is checked here.

#include <string.h>

#include "host.h"

static const Word SPARE[2];  // readable memory for a tensor that has no elements

struct Watched {
    const char *name;
    Word *list, length, *items;
    size_t bytes;
    Watched *next;
};

static void write_absent(const Type *type, Word **cursors) {
    for (int leaf = 0; leaf < type->leaf_count; leaf++) {
        int count = type->leaves[leaf]->words;
        Word *words = memset(next_words(cursors + leaf, count), 0, count * sizeof(Word));
        if (count > 1) {
            words[TENSOR_OWNER] = UNDEFINED_OWNER;
            words[TENSOR_ADDRESS] = (Word)SPARE;
        }
    }
}

static void write_text(Call *call, const char *text, Word **cursor, const char *name) {
    if (!text) fail(call, "TypeError", "argument '%s': expected a string, but got NULL", name);
    int32_t *points = take(call, call->scratch.header, strlen(text), sizeof *points);
    Word length = 0;
    for (int used; *text; text += used)
        if (!(used = decode_utf8(text, points + length++)))
            fail(call, "TypeError", "argument '%s': the string is not UTF-8", name);
    Word words[] = {(Word)block_of(points), (Word)points, length, 1};
    memcpy(next_words(cursor, 4), words, sizeof words);
}

static void check_size(Call *call, const Type *type, int axis, Word size, const char *name) {
    Word wanted = type->dims[axis];
    if (wanted <= FIRST_NAMED_SIZE) {
        Word *named = call->named_sizes + (FIRST_NAMED_SIZE - wanted);
        wanted = *named = *named == ANY_SIZE ? size : *named;
    }
    if (size < 0) fail(call, "TypeError", "argument '%s': axis %d has a negative size", name, axis);
    if (wanted != ANY_SIZE && size != wanted)
        fail(call, "TypeError",
             "argument '%s': expected %s, whose axis %d has the size %ld, "
             "but got %ld",
             name, type->name, axis, wanted, size);
}

struct Given {
    Span span;
    const char *name;
    Given *next, *next_apart;
};

// Gradients cannot follow a write from one argument into another.
static void require_apart(Call *call, Given *tensor, bool must_be_apart) {
    Given *other = must_be_apart ? call->given : call->apart;
    for (; other; other = must_be_apart ? other->next : other->next_apart)
        if (tensor->span.low < other->span.high && other->span.low < tensor->span.high)
            fail(call, "TypeError",
                 "argument '%s': it overlaps '%s'. The program writes one of them, and its "
                 "gradients cannot follow that write into the other. Pass a copy.",
                 tensor->name, other->name);
    tensor->next = call->given;
    tensor->next_apart = call->apart;
    call->given = tensor;
    if (must_be_apart) call->apart = tensor;
}

static void write_tensor(Call *call, const Type *type, const void *value, Word **cursor,
                         const char *name) {
    const Tensor *tensor = value;
    int rank = type->rank;
    const Word *given = rank ? *strides_of(tensor, rank) : NULL;
    const void *data = type->kind == KIND_ELEMENT ? value : tensor->data;
    if (type->kind == KIND_ELEMENT && call->is_step)
        data = memcpy(take(call, call->scratch.header, 1, type->size), value, type->size);
    Word *words = next_words(cursor, TENSOR_SIZES + 2 * rank), inside = 1;
    bool is_empty = false;
    for (int axis = rank - 1; axis >= 0; axis--) {
        Word size = words[TENSOR_SIZES + axis] = tensor->shape[axis];
        check_size(call, type, axis, size, name);
        words[TENSOR_SIZES + rank + axis] = given ? given[axis] : inside;
        is_empty |= !size;
        if (__builtin_mul_overflow(inside, size ? size : 1, &inside) || inside > SIZE_LIMIT)
            fail(call, "TypeError", "argument '%s': it has too many elements", name);
    }
    if (!data && !is_empty) fail(call, "TypeError", "argument '%s': its data is NULL", name);
    if (type->must_be_dense && !is_dense(words, rank))
        fail(call, "TypeError", "argument '%s': expected a tensor in C order", name);
    words[TENSOR_ADDRESS] = (Word)(is_empty ? SPARE : data);
    // The owner leads to the span, from which the state takes a copy if it keeps a view.
    Given *noted = take(call, call->scratch.header, 1, sizeof *noted);
    *noted = (Given){span_of(words, rank, type->item_bytes), name, NULL, NULL};
    require_apart(call, noted, type->must_be_apart);
    words[TENSOR_OWNER] = FIRST_FOREIGN_OWNER - (Word)&noted->span - !type->is_written;
}

static void watch(Call *call, Word *list, size_t bytes, const char *name) {
    Watched *watched = take(call, call->scratch.header, 1, sizeof *watched + bytes);
    *watched =
        (Watched){name, list, list[BLOCK_LENGTH], (Word *)(watched + 1), bytes, call->watched};
    call->watched = watched;
}

void note_dicts(Call *call) {
    for (Watched *it = call->watched; it; it = it->next)
        memcpy(it->items, (void *)it->list[BLOCK_ITEMS], it->bytes);
}

void require_same_dicts(Call *call) {
    for (Watched *it = call->watched; it; it = it->next)
        if (it->list[BLOCK_LENGTH] != it->length ||
            memcmp(it->items, (void *)it->list[BLOCK_ITEMS], it->bytes))
            fail(call, "Error",
                 "the program changed a dict or set in the argument '%s', which "
                 "its caller would not see. Return the new value, or keep it as state.",
                 it->name);
}

// A list of this many items for each cursor. It gives the cursors of the items.
// Lists that are not the caller's have no name.
static Word **new_lists(Call *call, const Layout *const *lists, int count, Word length,
                        Word **cursors, const char *name) {
    Word **items = take(call, call->scratch.header, count, sizeof *items);
    for (int column = 0; column < count; column++) {
        const Layout *item = lists[column]->item;
        size_t words = LIST_WORDS - BLOCK_LENGTH + length * item->words;
        Word *block = block_of(take_zeroed(call, call->scratch.header, words, sizeof(Word)));
        block[BLOCK_ITEM_WORDS] = item->item || item->words > 1 ? item->words : -1;
        block[BLOCK_LENGTH] = block[BLOCK_CAPACITY] = length;
        block[BLOCK_ITEMS] = (Word)(items[column] = block + LIST_WORDS);
        *next_words(cursors + column, 1) = (Word)block;
        if (name && call->dict_depth) watch(call, block, length * item->words * sizeof(Word), name);
    }
    return items;
}

static void write_sequence(Call *call, const Type *type, const Sequence *sequence, Word **cursors,
                           const char *name) {
    Word length = sequence->length;
    if (length < 0 || length > SIZE_LIMIT)
        fail(call, "TypeError", "argument '%s': %ld is not a length", name, length);
    int leaf = 0, is_dict = type->kind != KIND_LIST;
    call->dict_depth += is_dict;
    for (int side = 0; side < type->field_count; side++) {
        const Type *item = part(type, side);
        const char *values = item->size ? sequence->columns[side] : "";
        if (length && !values) fail(call, "TypeError", "argument '%s': its items are NULL", name);
        Word **items =
            new_lists(call, type->leaves + leaf, columns_of(item), length, cursors + leaf, name);
        for (Word i = 0; i < length; i++)
            write_value(call, item, values + i * item->size, items, name);
        if (is_dict && !side) require_distinct(call, item, values, length, name);
        leaf += columns_of(item);
    }
    call->dict_depth -= is_dict;
    // A dict's holes and index start empty.
    new_lists(call, type->leaves + leaf, type->leaf_count - leaf, 0, cursors + leaf, NULL);
}

int option_of(const Type *type, const void *value, const void **held) {
    if (type->kind == KIND_UNION) {
        int option = *(const int *)value;
        if (option < 0 || option >= type->field_count) return -1;
        *held = field_at(type, option, value);
        return option;
    }
    int present = part(type, 0)->kind == KIND_NONE;
    const void *pointer = *(void *const *)value;
    *held = part(type, present)->kind == KIND_TEXT ? value : pointer;
    return pointer ? present : !present;
}

static void write_option(Call *call, const Type *type, const void *value, Word **cursors,
                         const char *name) {
    const void *held;
    int chosen = option_of(type, value, &held);
    if (chosen < 0) fail(call, "TypeError", "argument '%s': expected %s", name, type->name);
    *next_words(cursors++, 1) = chosen;
    for (int option = 0; option < type->field_count; cursors += part(type, option++)->leaf_count) {
        if (option == chosen) write_value(call, part(type, option), held, cursors, name);
        else write_absent(part(type, option), cursors);
    }
}

void write_value(Call *call, const Type *type, const void *value, Word **cursors,
                 const char *name) {
    switch (type->kind) {
    case KIND_NEVER:
        fail(call, "TypeError", "argument '%s': only an empty one was compiled", name);
    case KIND_NONE:
    case KIND_CONSTANT:
        break;
    case KIND_BOOL:
        *next_words(cursors, 1) = *(const bool *)value;
        break;
    case KIND_INT:
    case KIND_FLOAT:
        memcpy(next_words(cursors, 1), value, sizeof(Word));
        break;
    case KIND_TEXT:
        write_text(call, *(char *const *)value, cursors, name);
        break;
    case KIND_ELEMENT:
    case KIND_TENSOR:
        write_tensor(call, type, value, cursors, name);
        break;
    case KIND_TUPLE:
    case KIND_RECORD:
        for (int i = 0; i < type->field_count; cursors += part(type, i++)->leaf_count)
            write_value(call, part(type, i), field_at(type, i, value), cursors,
                        name ? name : type->fields[i].name);
        break;
    case KIND_CELL:
        cursors = new_lists(call, type->leaves, type->leaf_count, 1, cursors, name);
        write_value(call, part(type, 0), value, cursors, name);
        break;
    case KIND_LIST:
    case KIND_DICT:
    case KIND_SET:
        write_sequence(call, type, value, cursors, name);
        break;
    case KIND_UNION:
    case KIND_OPTIONAL:
        write_option(call, type, value, cursors, name);
    }
}
