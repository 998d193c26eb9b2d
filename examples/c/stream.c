// Filters the numbers on standard input, four at a time. A chunk that the program refuses is
// reported and dropped, and the stream goes on.

#include <stdio.h>
#include <stdlib.h>

#include "lowpass.h"

enum { CHUNK = 4 };

static void report(lowpass_error *error) {
    fprintf(stderr, "%s: %s\n", error->type, error->message);
    if (error->file) fprintf(stderr, "  at %s:%d\n", error->file, error->line);
    lowpass_free(error);
}

int main(void) {
    lowpass_model *model;
    lowpass_error *error = lowpass_open(NULL, &model);
    if (error) {
        report(error);
        return EXIT_FAILURE;
    }
    for (int count = CHUNK; count == CHUNK;) {
        float samples[CHUNK];
        for (count = 0; count < CHUNK && scanf("%f", &samples[count]) == 1;) count++;

        lowpass_float32_1d chunk = {.data = samples, .shape = {count}}, *smooth;
        if ((error = lowpass_forward(model, chunk, &smooth))) {
            report(error);
            continue;
        }
        for (int i = 0; i < smooth->shape[0]; i++) printf("%g\n", smooth->data[i]);
        lowpass_free(smooth);
    }
    lowpass_close(model);
    return EXIT_SUCCESS;
}
