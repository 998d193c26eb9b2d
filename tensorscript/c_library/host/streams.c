// A stream: one call of a method, with a context of its own, that stops at each item.

#include <stdlib.h>
#include <string.h>

#include "host.h"

struct Stream {
    Model *model;
    const Method *method;
    Runner runner;
    Anchor arguments;
    Watched *watched;
    bool is_suspended;
    Word point;    // where it is suspended
    void *result;  // once it has returned, until that is taken
    Stream *next;  // of its model's
};

// The state's blocks have no counts. So one that the state has dropped is kept for as long as a
// word of some stream may point into it.

enum { WORDS_OF_A_NOTE = 3 };
#define SPARED (IMMORTAL + IMMORTAL / 2)  // as a count, while the streams are scanned

static void spare_block(Word *block, Word *ring) {
    if (block[BLOCK_COUNT] == SPARED) return;
    block[BLOCK_COUNT] = SPARED;
    move_block(block, ring);
    Word step = block[BLOCK_ITEM_WORDS];
    if (step && block[BLOCK_STORE]) spare_block((Word *)block[BLOCK_STORE], ring);
    for (Word i = 0; step > 0 && i < block[BLOCK_LENGTH]; i++) {
        Word owner = ((Word *)block[BLOCK_ITEMS])[i * step];
        if (owner > 0) spare_block((Word *)owner, ring);
    }
}

static void scan(const Word *words, Word count, Word *dropped, Word *ring) {
    Word low = INT64_MAX, high = 0;
    for (Word *it = (Word *)dropped[BLOCK_NEXT]; it != dropped; it = (Word *)it[BLOCK_NEXT]) {
        Word end = (Word)contents_of(it) + it[BLOCK_BYTES];
        if ((Word)it < low) low = (Word)it;
        if (end > high) high = end;
    }
    for (const Word *word = words; high && word < words + count; word++) {
        if (*word < low || *word > high) continue;
        for (Word *it = (Word *)dropped[BLOCK_NEXT]; it != dropped; it = (Word *)it[BLOCK_NEXT]) {
            if (*word < (Word)it || *word > (Word)contents_of(it) + it[BLOCK_BYTES]) continue;
            spare_block(it, ring);
            break;
        }
    }
}

// Sparing takes blocks off any ring, so what to scan is gathered first.
typedef struct {
    const Word *words;
    Word count;
} Stretch;

static Word gather(const Word *ring, bool has_notes, Stretch *found) {
    Word count = 0;
    for (Word *it = (Word *)ring[BLOCK_NEXT]; it != ring; it = (Word *)it[BLOCK_NEXT]) {
        Stretch stretch = {0};
        if (it[BLOCK_ITEM_WORDS] > 0)
            stretch = (Stretch){(Word *)it[BLOCK_ITEMS], it[BLOCK_LENGTH] * it[BLOCK_ITEM_WORDS]};
        else if (has_notes && it[BLOCK_BYTES] >= WORDS_OF_A_NOTE * (Word)sizeof(Word))
            stretch = (Stretch){contents_of(it), WORDS_OF_A_NOTE};  // a `Span` or a `Watched`
        if (stretch.count && found) found[count] = stretch;
        count += stretch.count > 0;
    }
    return count;
}

void spare_for_streams(Model *model, Word *dropped) {
    Anchor spared;
    start_ring(spared.header);
    for (Stream *it = model->streams; it && dropped[BLOCK_NEXT] != (Word)dropped; it = it->next) {
        if (!it->is_suspended) continue;
        Word *context = it->runner.context, *arguments = it->arguments.header;
        const Word *top = (Word *)context[CONTEXT_COROUTINE], *bottom = (Word *)top[0];
        Word count = gather(context, false, NULL) + gather(arguments, true, NULL);
        Stretch *found = malloc((count + 1) * sizeof *found);
        if (!found) {
            move_ring(dropped, spared.header);
            break;
        }
        gather(arguments, true, found + gather(context, false, found));
        found[count] = (Stretch){bottom, top - bottom};
        for (Word i = 0; i <= count; i++)
            scan(found[i].words, found[i].count, dropped, spared.header);
        free(found);
    }
    Word *ring = spared.header;
    for (Word *it = (Word *)ring[BLOCK_NEXT]; it != ring; it = (Word *)it[BLOCK_NEXT])
        it[BLOCK_COUNT] = IMMORTAL;
    move_ring(ring, model->kept.header);
}

// Steps.

static void release_leaves(const Stream *stream, const Type *type, const Word *row) {
    for (int leaf = 0; leaf < type->leaf_count; row += type->leaves[leaf++]->words)
        if (type->leaves[leaf]->item || type->leaves[leaf]->words > 1)
            enter(stream->runner.build->release, stream->runner.context, *row);
}

// It gives the item, or NULL if there is none.
static void *run_step(Call *call, Stream *stream, const void *arguments, bool is_closing) {
    const Method *method = stream->method;
    Word *row = stream->runner.context + CONTEXT_VALUES;
    if (arguments) {
        pass_arguments(call, stream->model, method, row, arguments);
        move_ring(call->scratch.header, stream->arguments.header);
        stream->watched = call->watched;
    } else {
        void *none = take_zeroed(call, call->scratch.header, 1, method->sent->size);
        row[0] = is_closing;
        write_value(call, method->sent, none, cursors_in_row(call, method->sent, row + 1), "sent");
        call->watched = stream->watched;
    }
    stream->is_suspended = false;
    Word status = run_and_keep_state(call, stream->model, &stream->runner);
    if (status == STATUS_SUSPENDED && row[0] & POINT_START) {
        stream->point = row[0];
        stream->is_suspended = true;
        return NULL;
    }
    const Type *type = status == STATUS_DONE ? method->result : method->item;
    void *value = take_zeroed(call, call->result.header, 1, type->size);
    read_value(call, type, value, cursors_in_row(call, type, row + (status != STATUS_DONE)));
    if (status == STATUS_DONE) {
        stream->result = value;
        return NULL;
    }
    release_leaves(stream, type, row + 1);
    stream->point = row[0];
    stream->is_suspended = true;
    return value;
}

// Free all that the call holds.
static void abandon(Stream *stream) {
    const Build *build = stream->runner.build;
    stream->is_suspended = false;
    enter(build->abandon, stream->runner.context, 0);
    enter(build->finish, stream->runner.context, 0);
    enter(build->trim, stream->runner.context, 0);
    empty_ring(stream->arguments.header);
}

static Error *step(Stream *stream, const void *arguments, bool is_closing, void **item) {
    Model *model = stream->model;
    // Without state, streams share nothing that changes.
    bool takes_turns = model->program->state_leaf_count;
    Call call;
    start_call(&call);
    call.is_step = true;
    *item = NULL;
    if (takes_turns) pthread_mutex_lock(&model->lock);
    if (!setjmp(call.exit)) *item = run_step(&call, stream, arguments, is_closing);
    else stream->is_suspended = false;
    if (!stream->is_suspended) abandon(stream);
    end_call(&call, model);
    if (takes_turns) pthread_mutex_unlock(&model->lock);
    return call.error;
}

Error *open_stream(Model *model, const Method *method, const void *arguments, Stream **opened) {
    if (!opened) return new_error("TypeError", "the place for the stream is NULL");
    *opened = NULL;
    if (!model) return new_error("TypeError", "the model is NULL");
    Stream *stream = calloc(1, sizeof *stream);
    Error *error = stream ? start_runner(&stream->runner, method, model->weights) : &NO_MEMORY;
    if (error) {
        free(stream);
        return error;
    }
    stream->model = model;
    stream->method = method;
    start_ring(stream->arguments.header);
    pthread_mutex_lock(&model->lock);
    stream->next = model->streams;
    model->streams = stream;
    pthread_mutex_unlock(&model->lock);
    void *item;
    if ((error = step(stream, arguments, false, &item))) close_stream(stream);
    else *opened = stream;
    return error;
}

Error *next_item(Stream *stream, bool *has_item, void *item) {
    if (!stream || !has_item) return new_error("TypeError", "the stream or `has_item` is NULL");
    void *value = NULL;
    Error *error = stream->is_suspended ? step(stream, NULL, false, &value) : NULL;
    *has_item = value;
    hand_over(stream->method->item, value, item);
    return error;
}

Error *take_result(Stream *stream, void *result) {
    if (!stream) return new_error("TypeError", "the stream is NULL");
    void *value = stream->result;
    stream->result = NULL;
    hand_over(stream->method->result, value, result);
    return value ? NULL
                 : new_error("ValueError", "the stream has not returned, or its result was taken");
}

static Error *clean_up(Stream *stream) {
    void *item;
    Error *error = step(stream, NULL, true, &item);
    free_answer(item);
    if (item) return new_error("RuntimeError", "generator ignored GeneratorExit");
    if (!error || strcmp(error->type, "GeneratorExit")) return error;
    free_answer(error);
    return NULL;
}

Error *close_stream(Stream *stream) {
    if (!stream) return NULL;
    Model *model = stream->model;
    bool has_cleanup = stream->is_suspended && stream->point & POINT_CLEANS_UP;
    Error *error = has_cleanup ? clean_up(stream) : NULL;
    pthread_mutex_lock(&model->lock);
    abandon(stream);
    Stream **link = &model->streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    bool is_last = model->is_closed && !model->streams;
    pthread_mutex_unlock(&model->lock);
    free_answer(stream->result);
    free(stream->runner.context);
    free(stream);
    if (is_last) close_model(model);
    return error;
}
