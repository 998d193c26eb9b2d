// What is generated for each program, and the functions that generated code calls.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int64_t Word;

// A flat value: a number, a list if it has an item, or a tensor if it has several words.
typedef struct Layout {
    int words, item_bytes;
    const struct Layout *item;
} Layout;

typedef enum {
    KIND_NEVER,
    KIND_NONE,
    KIND_CONSTANT,  // known by its name
    KIND_BOOL,
    KIND_INT,
    KIND_FLOAT,
    KIND_TEXT,
    KIND_ELEMENT,  // a tensor of rank 0, passed as its element
    KIND_TENSOR,
    KIND_TUPLE,
    KIND_RECORD,
    KIND_CELL,
    KIND_LIST,
    KIND_DICT,
    KIND_SET,
    KIND_UNION,     // an int, and the options after it
    KIND_OPTIONAL,  // a pointer; a text is that pointer itself
} Kind;

enum { ANY_SIZE = -1, FIRST_NAMED_SIZE = -2 };  // the names count down

typedef struct {
    const char *name;
    size_t offset;
    const struct Type *type;
} Field;

// How a C value lies in flat values. Its fields are its members, options, item, or key and value.
typedef struct Type {
    Kind kind;
    const char *name;
    size_t size;
    int leaf_count, field_count;
    const Layout *const *leaves;
    const Field *fields;
    uint8_t dtype_code, item_bytes;  // the code is DLPack's
    bool is_number, is_tuple, is_written, must_be_dense, must_be_apart;
    int rank;
    const Word *dims;
} Type;

// Part of a message: a text, and then a value if there is a type. The last has no text.
typedef struct {
    const char *text;
    const Type *type;
    int first_word;
    bool is_quoted;
} Piece;

typedef struct {
    const char *type, *file;
    int line;
    const Piece *message;
} Check;

typedef int Entry(void *handle, const Word *arguments, int32_t count, Word *result);

typedef struct {
    const char *target;
    const char *const *features;  // up to a NULL
    Entry *run, *finish, *trim;
    Entry *release, *abandon;  // only a stream has these
    int value_words, constant_count;
    const Word *constant_offsets;
    const Check *checks;
} Build;

typedef struct {
    const char *name;
    const Type *parameters, *result;
    const Type *item, *sent;  // NULL unless it gives a stream
    int named_sizes, build_count;
    const Build *builds;  // the best first
} Method;

typedef struct {
    const char *weights_name;
    size_t weights_bytes;
    uint32_t weights_checksum;
    size_t state_offset;
    int state_leaf_count, method_count;
    const Layout *const *state_leaves;
    const Method *methods;
} Program;

typedef struct {
    const char *type, *message, *file;
    int line;
} Error;

typedef struct Model Model;
typedef struct Stream Stream;

Error *open_model(const Program *program, const char *weights, bool is_mapped, Model **model);
void close_model(Model *model);
void free_answer(const void *answer);
Error *call_from_c(Model *model, const Method *method, const void *arguments, void *result);
Error *open_stream(Model *model, const Method *method, const void *arguments, Stream **stream);
Error *next_item(Stream *stream, bool *has_item, void *item);
Error *take_result(Stream *stream, void *result);
Error *close_stream(Stream *stream);
int call_from_tvm(const Program *program, const Method *method, const void *arguments, int count,
                  void *result);
