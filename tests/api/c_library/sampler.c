// Calls each method of c_programs.Sampler. It prints only what the program prints.

#include "sampler.h"

#include <assert.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>

static sampler_model *model;

static void expect(sampler_error *error, const char *type, const char *part) {
    assert(error && !strcmp(error->type, type) && strstr(error->message, part));
    sampler_free(error);
}

static void state_keeps_a_copy_of_an_argument(void) {
    sampler_remember_result *first, *second;
    double x[] = {1, 2, 3};
    sampler_float64_1d given = {x, {3}, NULL};
    assert(!sampler_remember(model, given, 7, &first));
    x[2] = 9;
    for (int i = 0; i < 40; i++) assert(!sampler_remember(model, first->item2, i, NULL));
    expect(sampler_remember(model, given, -5, &second), "KeyError", "-5");
    assert(!second);
    x[2] = 0;
    assert(!sampler_remember(model, (sampler_float64_1d){NULL, {0}, NULL}, 7, &second));
    assert(first->item0.shape[0] == 0 && first->item1.length == 2);
    assert(second->item0.data[0] == 9 && second->item0.data[2] == 1);
    assert(second->item1.length == 44 && second->item1.items[1].data[2] == 6);
    assert(second->item3.length == 40 && second->item3.keys[0] == 7 &&
           second->item3.values[0] == 4);
    sampler_free(first);
    sampler_free(second);
}

static void objects_enums_and_optionals(void) {
    double x[] = {1, 2, 3}, scale = 10;
    const int64_t backwards[] = {-1};
    sampler_float64_1d reversed = {x + 2, {3}, backwards};
    sampler_Report *report;
    assert(!sampler_describe(model, reversed, sampler_Mode_LOW, "😀", &scale, &report));
    assert(report->span.low == 3 && report->span.high == 20 && report->mode == sampler_Mode_HIGH);
    assert(!strcmp(report->label, "😀é"));
    sampler_free(report);
    expect(sampler_describe(model, reversed, 5, "", NULL, NULL), "TypeError", "'mode'");
    expect(sampler_describe(model, reversed, 0, "\xC0\x80", NULL, NULL), "TypeError", "not UTF-8");
    expect(sampler_describe(model, reversed, 0, "\xE2\x82", NULL, NULL), "TypeError", "not UTF-8");
    expect(sampler_describe(model, reversed, 0, NULL, NULL, NULL), "TypeError", "but got NULL");
}

static void lists_dicts_and_unions(void) {
    const int64_t numbers[] = {4, 5, 6}, keys[] = {1};
    const char *const words[] = {"one"};
    const sampler_int64_list items[] = {{0, NULL}, {3, numbers}};
    sampler_int64_list_list rows = {2, items};
    sampler_int64_str_dict table = {1, keys, words};
    sampler_int64_or_str choice = {sampler_int64_or_str_is_int64, {.int64 = 1}};
    sampler_pick_result *picked;
    assert(!sampler_pick(model, rows, table, choice, &picked));
    assert(!strcmp(picked->item0, "one") && picked->item1.items[2] == 6);
    sampler_free(picked);
    choice.as.int64 = 0;
    assert(!sampler_pick(model, rows, table, choice, &picked));
    assert(!picked->item0 && picked->item1.length == 0);
    sampler_free(picked);
    sampler_int64_str_dict twice = {3, (const int64_t[]){7, 1, 7}, (const char *[]){"", "", ""}};
    expect(sampler_pick(model, rows, twice, choice, NULL), "TypeError", "at 0 and 2 are equal");
    rows.length = -1;
    expect(sampler_pick(model, rows, table, choice, NULL), "TypeError",
           "'rows': -1 is not a length");
    rows = (sampler_int64_list_list){1, NULL};
    expect(sampler_pick(model, rows, table, choice, NULL), "TypeError", "items are NULL");
}

static void tensors_are_written_in_place_and_checked(void) {
    double numbers[] = {1, 2, 3, 4}, two = 2;
    const int64_t broadcast[] = {0, 0};
    sampler_mutable_float64_2d total = {numbers, {2, 2}, NULL};
    sampler_float64_2d x = {&two, {2, 2}, broadcast};
    bool is_large;
    assert(!sampler_accumulate(model, total, x, &is_large) && is_large && numbers[3] == 6);
    x.shape[1] = 3;
    expect(sampler_accumulate(model, total, x, NULL), "TypeError", "the size 2, but got 3");
    x = (sampler_float64_2d){&two, {1, 2}, NULL};
    expect(sampler_accumulate(model, total, x, NULL), "TypeError", "the size 2, but got 1");
    x = (sampler_float64_2d){NULL, {2, 2}, NULL};
    expect(sampler_accumulate(model, total, x, NULL), "TypeError", "'x': its data is NULL");
    total.shape[0] = -2;
    expect(sampler_accumulate(model, total, x, NULL), "TypeError", "negative");
    total.shape[0] = INT64_MAX;
    expect(sampler_accumulate(model, total, x, NULL), "TypeError", "too many elements");
    expect(sampler_accumulate(NULL, total, x, NULL), "TypeError", "the model is NULL");
}

static void limits_are_errors(void) {
    double number;
    expect(sampler_fail(model, 2, 1, &number), "RecursionError", "depth");
    expect(sampler_fail(model, 1L << 46, 1, &number), "MemoryError", "more memory");
    expect(sampler_fail(model, 4, 0, &number), "ZeroDivisionError", "zero");
    assert(!sampler_fail(model, 4, 8, &number) && number == 0.125);
}

static void *project(void *result) {
    static const float one = 1;
    sampler_float32_2d ones = {&one, {200, 64}, (const int64_t[]){0, 0}};
    assert(!sampler_project(model, ones, result));
    return NULL;
}

int main(void) {
    expect(sampler_open("missing", &model), "FileNotFoundError", "missing");
    assert(!model && !sampler_open(NULL, &model));
    state_keeps_a_copy_of_an_argument();
    objects_enums_and_optionals();
    lists_dicts_and_unions();
    tensors_are_written_in_place_and_checked();
    limits_are_errors();

    pthread_t threads[3];
    sampler_float32_2d *products[3];
    for (int i = 0; i < 3; i++) assert(!pthread_create(threads + i, NULL, project, products + i));
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    sampler_close(model);
    for (int i = 0; i < 3; i++) {
        assert(products[i]->shape[0] == 200 && products[i]->data[199 * 64] == 31.5f);
        sampler_free(products[i]);
    }
    return 0;
}
