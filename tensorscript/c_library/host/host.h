// The caller of native code in a library, which backends/runtime is in Python. Tables that are
// generated for each program describe its methods and their types.

#pragma once

#include <pthread.h>
#include <setjmp.h>

#include "abi.h"
#include "tables.h"

// Blocks. Each is on one ring, and any block on a ring, or its anchor, stands for all of it.

typedef struct {
    Word header[HEADER_BYTES / sizeof(Word)];
} Anchor;

static inline void *contents_of(Word *block) { return (char *)block + HEADER_BYTES; }
static inline Word *block_of(const void *contents) {
    return (Word *)((Word)contents - HEADER_BYTES);
}
static inline bool is_ours(const Word *block) { return block[BLOCK_COUNT] > IMMORTAL / 2; }

void start_ring(Word *anchor);
void move_block(Word *block, Word *ring);
void move_ring(Word *anchor, Word *ring);  // all but the anchor
void empty_ring(Word *anchor);
Word *new_block(Word *ring, size_t bytes);  // NULL if there is no memory

// Calls. Whatever one allocates is on its rings, so a failure may jump straight out.

typedef struct Watched Watched;
typedef struct Given Given;

typedef struct {
    jmp_buf exit;
    Error *error;
    Anchor scratch, result;
    Anchor dropped;  // by the state
    bool is_step;    // of a stream, which goes on using its arguments and items
    Word *named_sizes;
    int dict_depth;
    Watched *watched;
    Given *given, *apart;  // the tensors so far, and those that may overlap no other
} Call;

void start_call(Call *call);
void *take(Call *call, Word *ring, size_t count, size_t size);  // not zeroed
void *take_zeroed(Call *call, Word *ring, size_t count, size_t size);
__attribute__((noreturn, format(printf, 3, 4))) void fail(Call *call, const char *type,
                                                          const char *format, ...);
__attribute__((noreturn)) void fail_with_status(Call *call, const Build *build, Word status,
                                                Word *details);
__attribute__((format(printf, 2, 3))) Error *new_error(const char *type, const char *format, ...);
extern Error NO_MEMORY;

// Models.

typedef struct {
    const Build *build;
    Word *context;
} Runner;

struct Model {
    const Program *program;
    pthread_mutex_t lock;
    char *weights;
    Word *state;
    bool is_state_lost;
    bool is_closed;  // it waits for its last stream
    Stream *streams;
    Anchor kept;
    Runner runners[];
};

Word enter(Entry *entry, Word *context, Word argument);
Error *start_runner(Runner *runner, const Method *method, const char *weights);
void pass_arguments(Call *call, Model *model, const Method *method, Word *row,
                    const void *arguments);
Word run_and_keep_state(Call *call, Model *model, const Runner *runner);  // gives the status
void end_call(Call *call, Model *model);
void hand_over(const Type *type, void *value, void *place);
void spare_for_streams(Model *model, Word *dropped);

// The result is the first contents of a ring of its own.
Error *invoke(Model *model, const Method *method, const void *arguments, void **result);

// Words. A cursor for each leaf points at its words, and moves on as they are used.

Word **cursors_in_row(Call *call, const Type *type, Word *row);
void write_value(Call *call, const Type *type, const void *value, Word **cursors, const char *name);
// The caller would not see a change to the lists of its dicts, so that is an error.
void require_distinct(Call *call, const Type *type, const char *values, Word length,
                      const char *name);
void note_dicts(Call *call);
void require_same_dicts(Call *call);
void read_value(Call *call, const Type *type, void *value, Word **cursors);

static inline Word *next_words(Word **cursor, int count) { return (*cursor += count) - count; }
static inline int columns_of(const Type *type) { return type->leaf_count ? type->leaf_count : 1; }
static inline const Type *part(const Type *type, int number) { return type->fields[number].type; }
static inline void *field_at(const Type *type, int number, const void *value) {
    return (char *)value + type->fields[number].offset;
}

// The option that a union or an optional holds, and where its value is.
int option_of(const Type *type, const void *value, const void **held);

// Tensors and lists, as every generated type of theirs is laid out.

typedef struct {
    void *data;
    Word shape[];  // followed by the address of the strides
} Tensor;

static inline Word **strides_of(const Tensor *tensor, int rank) {
    return (Word **)&tensor->shape[rank];
}

typedef struct {
    Word length;
    char *columns[];  // the items, or the keys and the values
} Sequence;

enum { TENSOR_OWNER, TENSOR_ADDRESS, TENSOR_SIZES };

// The bytes that a tensor reaches, and the state's copy of them.
typedef struct {
    char *low, *high;
    Word *copy;
} Span;

Span span_of(const Word *tensor, int rank, int item_bytes);
bool is_dense(const Word *tensor, int rank);

// The state's lists and tensors.

bool load_state(const Program *program, const char *weights, Word *ring, Word **row);
void keep_state(Call *call, const Program *program, Word *row, Word *ring);

// The rest.

Error *open_weights(const Program *program, const char *path, bool is_mapped, char **weights);
void close_weights(const Program *program, char *weights);
bool processor_has(const char *feature);
int encode_utf8(int32_t point, char *bytes);         // gives the number of bytes
int decode_utf8(const char *bytes, int32_t *point);  // the same, or 0 if they are invalid
