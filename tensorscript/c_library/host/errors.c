// Errors, with the messages that Python would give.

#define _GNU_SOURCE
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

Error NO_MEMORY = {"MemoryError", "the program asked for more memory than there is", NULL, 0};

// It frees the message.
static Error *error_saying(const char *type, char *message) {
    size_t type_bytes = strlen(type) + 1;
    Word *block =
        message ? new_block(NULL, sizeof(Error) + type_bytes + strlen(message) + 1) : NULL;
    Error *error = block ? contents_of(block) : &NO_MEMORY;
    if (block) {
        char *texts = (char *)(error + 1);
        *error = (Error){strcpy(texts, type), strcpy(texts + type_bytes, message), NULL, 0};
    }
    free(message);
    return error;
}

static Error *formatted(const char *type, const char *format, va_list values) {
    char *message;
    return error_saying(type, vasprintf(&message, format, values) < 0 ? NULL : message);
}

Error *new_error(const char *type, const char *format, ...) {
    va_list values;
    va_start(values, format);
    Error *error = formatted(type, format, values);
    va_end(values);
    return error;
}

void fail(Call *call, const char *type, const char *format, ...) {
    va_list values;
    va_start(values, format);
    call->error = formatted(type, format, values);
    va_end(values);
    longjmp(call->exit, 1);
}

// The fewest digits that give the number back, laid out as Python does, whatever the locale.
static void show_float(FILE *out, double number, bool is_single) {
    if (!isfinite(number)) {
        fputs(isnan(number) ? "nan" : number < 0 ? "-inf" : "inf", out);
        return;
    }
    char text[40], digits[20];
    if (signbit(number)) fputc('-', out);
    number = fabs(number);
    for (int precision = 0; precision < 17; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, number);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == number) break;
    }
    const char *mark = strchr(text, 'e');
    int count = 0, exponent = atoi(mark + 1);
    for (const char *at = text; at < mark; at++)
        if (*at >= '0' && *at <= '9') digits[count++] = *at;
    bool is_scientific = exponent < -4 || exponent >= 16;
    int point = is_scientific ? 1 : exponent + 1;
    int end = count > point ? count : point + !is_scientific;
    for (int i = point > 0 ? 0 : point - 1; i < end; i++)
        fprintf(out, i == point ? ".%c" : "%c", i >= 0 && i < count ? digits[i] : '0');
    if (is_scientific) fputs(mark, out);
}

static void show_quoted(FILE *out, const char *text) {
    char quote = strchr(text, '\'') && !strchr(text, '"') ? '"' : '\'';
    const char *special = "\n\r\t", *found;
    fputc(quote, out);
    for (; *text; text++) {
        if ((found = strchr(special, *text))) fprintf(out, "\\%c", "nrt"[found - special]);
        else if ((*text > 0 && *text < ' ') || *text == 127) fprintf(out, "\\x%02x", *text);
        else fprintf(out, *text == quote || *text == '\\' ? "\\%c" : "%c", *text);
    }
    fputc(quote, out);
}

static bool show_element(FILE *out, const Type *type, const void *value) {
    int shift = 64 - 8 * type->item_bytes;
    uint64_t bits = 0;
    if (shift < 0) return false;
    memcpy(&bits, value, type->item_bytes);
    if (type->dtype_code == DTYPE_BOOL) fputs(bits ? "True" : "False", out);
    else if (type->dtype_code == DTYPE_UINT) fprintf(out, "%lu", bits);
    else if (type->dtype_code == DTYPE_INT) fprintf(out, "%ld", (Word)(bits << shift) >> shift);
    else if (type->dtype_code != DTYPE_FLOAT || type->item_bytes < 4) return false;
    else show_float(out, shift ? *(const float *)value : *(const double *)value, shift);
    return true;
}

static void show(FILE *out, const Type *type, const void *value, bool is_quoted);

static void show_items(FILE *out, const Type *type, const void *value) {
    const Sequence *list = type->kind == KIND_LIST ? value : NULL;
    Word count = list ? list->length : type->field_count;
    fputc(type->is_tuple ? '(' : '[', out);
    for (Word i = 0; i < count; i++) {
        const Type *item = part(type, list ? 0 : i);
        fputs(i ? ", " : "", out);
        show(out, item, list ? list->columns[0] + i * item->size : field_at(type, i, value), true);
    }
    fputs(!type->is_tuple ? "]" : count == 1 ? ",)" : ")", out);
}

// What has no short text is shown by its type.
static void show(FILE *out, const Type *type, const void *value, bool is_quoted) {
    switch (type->kind) {
    case KIND_NONE:
    case KIND_CONSTANT:
        fputs(type->name, out);
        return;
    case KIND_TEXT:
        if (is_quoted) show_quoted(out, *(char *const *)value);
        else fputs(*(char *const *)value, out);
        return;
    case KIND_TUPLE:
    case KIND_LIST:
        show_items(out, type, value);
        return;
    case KIND_UNION:
    case KIND_OPTIONAL: {
        const Type *option = part(type, option_of(type, value, &value));
        show(out, option, value, is_quoted);
        return;
    }
    case KIND_BOOL:
    case KIND_INT:
    case KIND_FLOAT:
    case KIND_ELEMENT:
        if (show_element(out, type, value)) return;
        break;
    default:
        break;
    }
    fprintf(out, "<%s>", type->name);
}

static Error *error_of_check(Call *call, const Check *check, Word *details) {
    int count = 0;
    while (check->message[count].text) count++;
    // Reading may jump out, so it comes before the stream is opened.
    void **values = take(call, call->scratch.header, count, sizeof *values);
    for (int i = 0; i < count; i++) {
        const Piece *piece = check->message + i;
        if (!piece->type) continue;
        values[i] = take_zeroed(call, call->scratch.header, 1, piece->type->size);
        Word **cursors = cursors_in_row(call, piece->type, details + piece->first_word);
        read_value(call, piece->type, values[i], cursors);
    }
    char *message;
    size_t length;
    FILE *out = open_memstream(&message, &length);
    if (!out) return &NO_MEMORY;
    for (int i = 0; i < count; i++) {
        const Piece *piece = check->message + i;
        fputs(piece->text, out);
        if (piece->type) show(out, piece->type, values[i], piece->is_quoted);
    }
    fclose(out);
    Error *error = error_saying(check->type, message);
    if (error != &NO_MEMORY) {
        error->file = check->file;
        error->line = check->line;
    }
    return error;
}

void fail_with_status(Call *call, const Build *build, Word status, Word *details) {
    if (status == STATUS_TOO_DEEP) fail(call, "RecursionError", "maximum recursion depth exceeded");
    if (status == STATUS_STOPPED) fail(call, "OSError", "cannot write to standard output");
    call->error =
        status < STATUS_FIRST_CHECK
            ? &NO_MEMORY
            : error_of_check(call, build->checks + (status - STATUS_FIRST_CHECK), details);
    longjmp(call->exit, 1);
}
