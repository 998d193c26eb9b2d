// A model: the weights, one state, and a context for each method.

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

enum { RECURSION_LIMIT = 1000 };  // Python's default

// An entry takes and gives tvm-ffi's values, of which only the second word matters.
Word enter(Entry *entry, Word *context, Word argument) {
    Word arguments[] = {0, (Word)context, 0, argument}, result[2];
    entry(NULL, arguments, 2, result);
    return result[1];
}

// A warning or a log record has a heading between two negative code points.
static int print(const int32_t *points, int64_t count) {
    char bytes[4];
    int64_t done = 0;
    FILE *out = count > 0 && points[0] < 0 ? stderr : stdout;
    if (out == stderr)
        for (done = 1; done < count && points[done++] >= 0;) {}
    flockfile(out);
    while (done < count && fwrite(bytes, encode_utf8(points[done], bytes), 1, out)) done++;
    if (out == stderr) fputc('\n', out);
    funlockfile(out);
    return done < count;
}

static int go_on(void) { return 0; }

static const Build *best_build(const Method *method) {
    for (const Build *build = method->builds; build < method->builds + method->build_count;
         build++) {
        const char *const *feature = build->features;
        while (*feature && processor_has(*feature)) feature++;
        if (!*feature) return build;
    }
    return NULL;
}

Error *start_runner(Runner *runner, const Method *method, const char *weights) {
    const Build *build = runner->build = best_build(method);
    if (!build)
        return new_error("Error", "the library needs a processor with %s, which this one is not",
                         method->builds[method->build_count - 1].target);
    size_t words = CONTEXT_VALUES + build->value_words;
    Word *context = runner->context = calloc(words + build->constant_count, sizeof(Word));
    if (!context) return &NO_MEMORY;
    start_ring(context);
    context[CONTEXT_PRINT] = (Word)print;
    context[CONTEXT_INTERRUPT] = (Word)go_on;
    context[CONTEXT_CONSTANTS] = (Word)(context + words);
    for (int i = 0; i < build->constant_count; i++)
        context[words + i] = (Word)(weights + build->constant_offsets[i]);
    return NULL;
}

Error *open_model(const Program *program, const char *weights, bool is_mapped, Model **opened) {
    Model *model = *opened = calloc(1, sizeof *model + program->method_count * sizeof(Runner));
    if (!model) return &NO_MEMORY;
    model->program = program;
    pthread_mutex_init(&model->lock, NULL);
    start_ring(model->kept.header);
    Error *error = open_weights(program, weights, is_mapped, &model->weights);
    for (int i = 0; !error && i < program->method_count; i++)
        error = start_runner(model->runners + i, program->methods + i, model->weights);
    if (!error && !load_state(program, model->weights, model->kept.header, &model->state))
        error = &NO_MEMORY;
    if (error) {
        close_model(model);
        *opened = NULL;
    }
    return error;
}

void close_model(Model *model) {
    if (!model) return;
    pthread_mutex_lock(&model->lock);
    bool is_in_use = model->streams;
    model->is_closed = true;
    pthread_mutex_unlock(&model->lock);
    if (is_in_use) return;
    for (Runner *runner = model->runners; runner < model->runners + model->program->method_count;
         runner++) {
        if (runner->context) enter(runner->build->trim, runner->context, 0);
        free(runner->context);
    }
    empty_ring(model->kept.header);
    free_answer(model->state);
    if (model->weights) close_weights(model->program, model->weights);
    pthread_mutex_destroy(&model->lock);
    free(model);
}

static int words_of(const Layout *const *leaves, int count) {
    int words = 0;
    while (count--) words += leaves[count]->words;
    return words;
}

void pass_arguments(Call *call, Model *model, const Method *method, Word *row,
                    const void *arguments) {
    const Program *program = model->program;
    const Type *parameters = method->parameters;
    call->named_sizes = take(call, call->scratch.header, method->named_sizes, sizeof(Word));
    for (int i = 0; i < method->named_sizes; i++) call->named_sizes[i] = ANY_SIZE;
    write_value(call, parameters, arguments, cursors_in_row(call, parameters, row), NULL);
    memcpy(row + words_of(parameters->leaves, parameters->leaf_count), model->state,
           words_of(program->state_leaves, program->state_leaf_count) * sizeof(Word));
    note_dicts(call);
}

Word run_and_keep_state(Call *call, Model *model, const Runner *runner) {
    if (model->is_state_lost)
        fail(call, "Error", "the state was lost for lack of memory: open the model again");
    Word status = enter(runner->build->run, runner->context, RECURSION_LIMIT);
    if (model->program->state_leaf_count) {
        model->is_state_lost = true;
        keep_state(call, model->program, model->state, model->kept.header);
        model->is_state_lost = false;
    }
    if (status > STATUS_DONE)
        fail_with_status(call, runner->build, status, runner->context + CONTEXT_VALUES);
    require_same_dicts(call);
    return status;
}

// What is left of the result's ring is then the caller's.
void end_call(Call *call, Model *model) {
    Anchor elsewhere;
    start_ring(elsewhere.header);
    if (call->error) empty_ring(call->result.header);
    else move_block(call->result.header, elsewhere.header);
    if (model->program->state_leaf_count) spare_for_streams(model, call->dropped.header);
    empty_ring(call->dropped.header);
    empty_ring(call->scratch.header);
}

static void *run(Call *call, Model *model, const Method *method, const Runner *runner,
                 const void *arguments) {
    Word *row = runner->context + CONTEXT_VALUES;
    pass_arguments(call, model, method, row, arguments);
    run_and_keep_state(call, model, runner);
    void *result = take_zeroed(call, call->result.header, 1, method->result->size);
    read_value(call, method->result, result, cursors_in_row(call, method->result, row));
    return result;
}

Error *invoke(Model *model, const Method *method, const void *arguments, void **result) {
    if (!model) return new_error("TypeError", "the model is NULL");
    if (method->item) return new_error("TypeError", "%s gives a stream: call it from C", method->name);
    const Runner *runner = model->runners + (method - model->program->methods);
    Call call;
    start_call(&call);
    pthread_mutex_lock(&model->lock);
    if (!setjmp(call.exit)) *result = run(&call, model, method, runner, arguments);
    enter(runner->build->finish, runner->context, 0);
    end_call(&call, model);
    pthread_mutex_unlock(&model->lock);
    return call.error;
}

// A number is stored in `*result`. Anything else is handed over as a pointer, for `free_answer`.
void hand_over(const Type *type, void *value, void *result) {
    void *handed = NULL;
    if (result && type->is_number) {
        if (value) memcpy(result, value, type->size);
    } else if (result) {
        bool is_pointer = type->kind == KIND_TEXT || type->kind == KIND_OPTIONAL;
        *(void **)result = handed = value && is_pointer ? *(void **)value : value;
    }
    if (!handed) free_answer(value);
}

Error *call_from_c(Model *model, const Method *method, const void *arguments, void *result) {
    void *value = NULL;
    Error *error = invoke(model, method, arguments, &value);
    hand_over(method->result, value, result);
    return error;
}
