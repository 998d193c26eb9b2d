// Uses the library of `Source` in test_streams.py, and prints what it sees.

#include <assert.h>
#include <pthread.h>
#include <stdio.h>

#include "source.h"

static source_model *model;

static void report(source_error *error) {
    if (error) printf("%s: %s\n", error->type, error->message);
    source_free(error);
}

static void show_next(source_follow_stream *stream) {
    bool has_item;
    source_float64_1d *item;
    report(source_follow_next(stream, &has_item, &item));
    if (has_item) printf("%.1f %.1f\n", item->data[0], item->data[item->shape[0] - 1]);
    else puts("end");
    source_free(item);
}

static void *count(void *total) {
    source_words_stream *stream;
    const char *word;
    bool has_item;
    report(source_words(model, "ab", 50, &stream));
    while (!source_words_next(stream, &has_item, &word) && has_item) {
        *(int *)total += word[2];
        source_free(word);
    }
    report(source_words_close(stream));
    return NULL;
}

int main(void) {
    report(source_open(NULL, &model));
    double step[] = {1, 2};
    source_float64_1d given = {step, {2}, NULL};
    source_follow_stream *first, *second, *failing;
    report(source_follow(model, given, 3, &first));
    report(source_follow(model, given, 9, &second));
    show_next(first);
    show_next(second);
    step[0] = 10;
    int64_t closed;
    report(source_reset(model, &closed));
    for (int i = 0; i < 4; i++) show_next(first);
    show_next(second);
    double result;
    report(source_follow_returned(first, &result));
    printf("returned %.1f\n", result);
    assert(source_follow_close(first) == NULL);
    assert(source_follow_close(second) == NULL);

    report(source_follow(model, given, -1, &failing));
    show_next(failing);
    show_next(failing);
    report(source_follow_close(failing));
    report(source_reset(model, &closed));
    printf("closed %ld\n", (long)closed);

    pthread_t threads[3];
    int totals[3] = {0};
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, count, totals + i);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    printf("%d %d %d\n", totals[0], totals[1], totals[2]);

    report(source_follow(model, given, 2, &first));
    source_close(model);
    show_next(first);
    report(source_follow_close(first));
}
