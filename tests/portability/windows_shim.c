/* As much of Windows as refcomp's objects call, with its calling convention, on Linux. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define WINDOWS __attribute__((ms_abi))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static WINDOWS void *(*worker)(void *);
int threads_started;

static void *run_worker(void *argument) { return worker(argument); }

WINDOWS void *on_CreateThread(void *security, size_t stack, void *function, void *argument)
{
    pthread_t thread;
    worker = function;
    threads_started++;
    return pthread_create(&thread, NULL, run_worker, argument) ? NULL : &mutex;
}
WINDOWS void on_AcquireSRWLockExclusive(void) { pthread_mutex_lock(&mutex); }
WINDOWS void on_ReleaseSRWLockExclusive(void) { pthread_mutex_unlock(&mutex); }
WINDOWS void on_SleepConditionVariableSRW(void) { pthread_cond_wait(&condition, &mutex); }
WINDOWS void on_WakeAllConditionVariable(void) { pthread_cond_broadcast(&condition); }
WINDOWS void on_SwitchToThread(void) { sched_yield(); }
WINDOWS int on_GetActiveProcessorCount(void) { return 3; }
WINDOWS void *on_malloc(size_t size) { return malloc(size); }
WINDOWS void on_free(void *block) { free(block); }
WINDOWS void *on_memcpy(void *to, void *from, size_t size) { return memcpy(to, from, size); }
WINDOWS float on_sinf(float x) { return sinf(x); }
WINDOWS float on_cosf(float x) { return cosf(x); }
WINDOWS float on__hypotf(float x, float y) { return hypotf(x, y); }
WINDOWS void *returns_null(void) { return NULL; }
__attribute__((naked)) void on___chkstk(void) { __asm__("ret"); }

int call(WINDOWS int (*entry)(void *, void *, int64_t), void *x, void *y, int64_t n)
{
    return entry(x, y, n);
}
