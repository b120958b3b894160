#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__GNUC__) && !defined(__clang__)
#define RC_PRAGMA(text) _Pragma(#text)
#define RC_UNROLL(count) RC_PRAGMA(GCC unroll count)
#define RC_VECTORIZE RC_PRAGMA(GCC ivdep)
#else
#define RC_UNROLL(count)
#define RC_VECTORIZE
#endif

#ifdef __GNUC__
#define RC_PREFETCH(array, at) \
    __builtin_prefetch((const void *)((uintptr_t)(array) + (uintptr_t)(at) * sizeof *(array)))
#else
#define RC_PREFETCH(array, at) ((void)(array), (void)(at))
#endif

/* One argument of a kernel, or of the body of a parallel loop. */
typedef union {
    const void *input;
    void *output;
    bool boolean;
    int8_t i8; int16_t i16; int32_t i32; int64_t i64;
    uint8_t u8; uint16_t u16; uint32_t u32; uint64_t u64;
    float f32; double f64;
} rc_slot;

/* A task, like a kernel, returns 0 or the number of a failure. -1 means out of memory. */
typedef int32_t (*rc_task)(const rc_slot *slots, int64_t start, int64_t stop);

/* What a kernel needs from its caller. */
typedef struct {
    int32_t (*launch)(rc_task task, const rc_slot *slots, int64_t start, int64_t stop);
    int32_t (*call_python)(const char *description, const rc_slot *slots);
    char *(*scratch)(void); /* only in a project: the calling thread's own memory */
} rc_runtime;

/* Runs the iterations from start to stop in pieces, or all at once if there is no runtime. */
static inline int32_t rc_parallel(
    const rc_runtime *runtime, rc_task task, const rc_slot *slots, int64_t start, int64_t stop)
{
    return runtime ? runtime->launch(task, slots, start, stop) : task(slots, start, stop);
}
