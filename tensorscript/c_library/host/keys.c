// Finds keys of a dict or set that Python takes to be equal, such as 0.0 and -0.0, or 1 and 1.0.

#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "host.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

typedef struct {
    const Type *type;
    const void *value;
    int option;  // of the union that it is in
} Key;

static Key key_of(const Type *type, const void *value) {
    if (type->kind != KIND_UNION && type->kind != KIND_OPTIONAL) return (Key){type, value, 0};
    int option = option_of(type, value, &value);
    return (Key){part(type, option), value, option};
}

static Key field_of(Key key, int number) {
    return key_of(part(key.type, number), field_at(key.type, number, key.value));
}

static Key item_of(const Type *item, const char *values, Word position) {
    return key_of(item, values + position * item->size);
}

static bool is_number(Key key) {
    return key.type->kind == KIND_BOOL || key.type->kind == KIND_INT ||
           key.type->kind == KIND_FLOAT;
}

// A long double holds every int and every float.
static long double number_of(Key key) {
    if (key.type->kind == KIND_BOOL) return *(const bool *)key.value;
    if (key.type->kind == KIND_INT) return *(const Word *)key.value;
    return *(const double *)key.value;
}

// Any order in which equal keys are neighbours.
static int compare(Key a, Key b) {
    if (is_number(a) != is_number(b)) return is_number(a) - is_number(b);
    if (is_number(a)) {
        long double x = number_of(a), y = number_of(b);
        return x != x || y != y ? (x != x) - (y != y) : ORDER(x, y);
    }
    int order = ORDER(a.option, b.option);
    if (order) return order;
    switch (a.type->kind) {
    case KIND_NONE:
    case KIND_CONSTANT:
        return 0;
    case KIND_TEXT:
        return strcmp(*(char *const *)a.value, *(char *const *)b.value);
    case KIND_TUPLE:
    case KIND_RECORD:
        for (int i = 0; !order && i < a.type->field_count; i++)
            order = compare(field_of(a, i), field_of(b, i));
        return order;
    case KIND_LIST: {
        const Sequence *x = a.value, *y = b.value;
        const Type *item = part(a.type, 0);
        order = ORDER(x->length, y->length);
        for (Word i = 0; !order && item->size && i < x->length; i++)
            order = compare(item_of(item, x->columns[0], i), item_of(item, y->columns[0], i));
        return order;
    }
    case KIND_ELEMENT:
        return memcmp(a.value, b.value, a.type->size);
    default:  // it goes by identity
        return ORDER((uintptr_t)a.value, (uintptr_t)b.value);
    }
}

static int compare_at(const void *first, const void *second, void *keys) {
    return compare(((Key *)keys)[*(Word *)first], ((Key *)keys)[*(Word *)second]);
}

// The keys have passed `write_value`, so their pointers and options are valid.
void require_distinct(Call *call, const Type *type, const char *values, Word length,
                      const char *name) {
    Key *keys = take(call, call->scratch.header, length, sizeof *keys);
    Word *order = take(call, call->scratch.header, length, sizeof *order);
    for (Word i = 0; i < length; i++) keys[order[i] = i] = item_of(type, values, i);
    qsort_r(order, length, sizeof *order, compare_at, keys);
    for (Word i = 1; i < length; i++)
        if (!compare_at(order + i - 1, order + i, keys))
            fail(call, "TypeError", "argument '%s': the keys at %ld and %ld are equal", name,
                 order[i - 1], order[i]);
}
