#ifndef REFCOMP_MODEL_H
#define REFCOMP_MODEL_H

#include <stddef.h>
#include <stdint.h>

/* An array in row-major order, with no gaps. */
typedef struct {
    const char *name, *dtype;
    int rank;
    const int64_t *shape;
    size_t bytes;
} refcomp_tensor;

/* Both functions return NULL, or else a message, which lasts until the model's next call.
   A model serves one call at a time. Different models may run at once. */
typedef struct {
    const char *name, *runtime;
    int input_count, output_count;
    const refcomp_tensor *inputs, *outputs;
    /* Must succeed before the first run. `folder` has the .graph and .data files, if it has any. */
    const char *(*load)(const char *folder);
    const char *(*run)(const void *const *inputs, void *const *outputs);
} refcomp_model;

#endif
