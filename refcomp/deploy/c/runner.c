/* Runs models of a library on one set of inputs, and times them in turns.

       runner FOLDER SECONDS ROUNDS MILLISECONDS RUNTIME MODEL...

   It reads the inputs' bytes from its standard input. It writes MARK, each model's outputs, and
   for each round a double for each model: the seconds of one run, over at least MILLISECONDS.
   It ends itself after SECONDS, so that nothing is left running if the connection is lost. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "refcomp_model.h"

const refcomp_model *FIND(const char *name, const char *runtime);

static void require(const char *failure)
{
    if (failure) fprintf(stderr, "%s\n", failure), exit(1);
}

/* Its bytes are all ones, which is a NaN, so that an element that is never written shows. */
static void *allocate(size_t size)
{
    void *memory = malloc(size + 1);
    require(memory ? NULL : "out of memory");
    return memset(memory, 0xFF, size);
}

static void **arrays_for(const refcomp_tensor *tensors, int count)
{
    void **arrays = allocate(count * sizeof *arrays);
    for (int at = 0; at < count; at++) arrays[at] = allocate(tensors[at].bytes);
    return arrays;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double seconds_of(const refcomp_model *model, void **inputs, void **outputs, double least)
{
    const double start = now();
    for (long done = 0, goal = 1;; goal *= 2) {
        for (; done < goal; done++) require(model->run((const void *const *)inputs, outputs));
        const double elapsed = now() - start;
        if (elapsed >= least) return elapsed / done;
    }
}

int main(int word_count, char **words)
{
    require(word_count > 6 ? NULL : "usage: runner FOLDER SECONDS ROUNDS MILLISECONDS RUNTIME MODEL...");
    alarm(atoi(words[2]));
    const int rounds = atoi(words[3]), count = word_count - 6;
    const refcomp_model **models = allocate(count * sizeof *models);
    void ***outputs = allocate(count * sizeof *outputs);
    for (int number = 0; number < count; number++) {
        const refcomp_model *model = models[number] = FIND(words[6 + number], words[5]);
        require(model ? model->load(words[1]) : "the library has no such model");
        outputs[number] = arrays_for(model->outputs, model->output_count);
    }
    void **inputs = arrays_for(models[0]->inputs, models[0]->input_count);
    for (int at = 0; at < models[0]->input_count; at++) {
        const size_t size = models[0]->inputs[at].bytes;
        require(fread(inputs[at], 1, size, stdin) == size ? NULL : "the inputs were cut");
    }
    for (int number = 0; number < count; number++) seconds_of(models[number], inputs, outputs[number], 0);
    double *times = allocate(rounds * count * sizeof *times);
    for (int round = 0; round < rounds; round++)
        for (int turn = 0; turn < count; turn++) {
            const int number = (round + turn) % count;
            times[round * count + number] =
                seconds_of(models[number], inputs, outputs[number], 1e-3 * atof(words[4]));
        }
    fputs("refcomp results:", stdout); /* MARK, since a driver or a login script may also print */
    for (int number = 0; number < count; number++)
        for (int at = 0; at < models[number]->output_count; at++)
            fwrite(outputs[number][at], 1, models[number]->outputs[at].bytes, stdout);
    fwrite(times, sizeof *times, rounds * count, stdout);
    return fflush(stdout) != 0;
}
