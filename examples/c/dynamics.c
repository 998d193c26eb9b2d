// Runs the simulation that examples/molecular_dynamics.py writes, on a cube of eight atoms.

#include <stdio.h>
#include <stdlib.h>

#include "dynamics.h"

enum { ATOMS = 8, FRAMES = 5, STEPS_PER_FRAME = 20 };

int main(void) {
    float places[ATOMS][3];
    for (int atom = 0; atom < ATOMS; atom++)
        for (int axis = 0; axis < 3; axis++) places[atom][axis] = 1.2f * (float)(atom >> axis & 1);

    dynamics_model *model = NULL;
    dynamics_error *error = dynamics_open(NULL, &model);
    for (int frame = 0; !error && frame < FRAMES; frame++) {
        dynamics_mutable_float32_2d atoms = {.data = &places[0][0], .shape = {ATOMS, 3}};
        double drift;
        if (!(error = dynamics_forward(model, atoms, STEPS_PER_FRAME, &drift)))
            printf("edge %.4f, drift in energy %.5f\n", places[1][0] - places[0][0], drift);
    }
    if (model) dynamics_close(model);
    if (!error) return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", error->type, error->message);
    dynamics_free(error);
    return EXIT_FAILURE;
}
