/* Follows a graph's table on an OpenCL device. The model defines `graph`, `weights`, `kernels`,
   `messages`, INPUTS, OUTPUTS, BLOCKS, PROGRAMS, KERNELS and TABLE_BYTES.

   The driver is found when the model is loaded, so building needs no SDK. The weights go up once,
   and a run moves only its inputs and outputs. */
#include <dlfcn.h>

typedef void *handle;

/* OpenCL 1.1's functions. Its enumerations are numbers here. */
#define FUNCTIONS(F) \
    F(int32_t, GetPlatformIDs, uint32_t, handle *, uint32_t *) \
    F(int32_t, GetDeviceIDs, handle, uint64_t, uint32_t, handle *, uint32_t *) \
    F(handle, CreateContext, void *, uint32_t, handle *, void *, void *, int32_t *) \
    F(handle, CreateCommandQueue, handle, handle, uint64_t, int32_t *) \
    F(handle, CreateBuffer, handle, uint64_t, size_t, void *, int32_t *) \
    F(handle, CreateProgramWithSource, handle, uint32_t, const char **, size_t *, int32_t *) \
    F(int32_t, BuildProgram, handle, uint32_t, handle *, const char *, void *, void *) \
    F(int32_t, GetProgramBuildInfo, handle, handle, uint32_t, size_t, void *, size_t *) \
    F(handle, CreateKernel, handle, const char *, int32_t *) \
    F(int32_t, SetKernelArg, handle, uint32_t, size_t, const void *) \
    F(int32_t, EnqueueNDRangeKernel, handle, handle, uint32_t, size_t *, size_t *, size_t *, EVENTS) \
    F(int32_t, EnqueueWriteBuffer, handle, handle, uint32_t, size_t, size_t, const void *, EVENTS) \
    F(int32_t, EnqueueReadBuffer, handle, handle, uint32_t, size_t, size_t, void *, EVENTS) \
    F(int32_t, EnqueueCopyBuffer, handle, handle, handle, size_t, size_t, size_t, EVENTS)
#define EVENTS uint32_t, void *, void *
#define NO_EVENTS 0, NULL, NULL
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
#define FIND(result, name, ...) \
    if (!(*(void **)&cl.name = dlsym(driver, "cl" #name))) return "the driver lacks cl" #name;
#define CHECK(status, action) \
    do { \
        const int32_t error = (status); \
        if (error) return message("OpenCL could not %s: error %d", action, (int)error); \
    } while (0)

enum { ANY_DEVICE = 0xF, GPU_DEVICE = 4, READ_WRITE = 1, BUILD_LOG = 0x1183 };

static struct { FUNCTIONS(DECLARE) } cl;
static handle device, context, queue, blocks[BLOCKS], programs[PROGRAMS + 1], compiled[KERNELS + 1];
static bool is_loaded;

/* The first GPU, or else the first device of any kind. */
static const char *open_device(void)
{
    static const char *const names[] = {
        "libOpenCL.so.1", "libOpenCL.so", "/vendor/lib64/libOpenCL.so", "/vendor/lib/libOpenCL.so",
        "libGLES_mali.so", "/System/Library/Frameworks/OpenCL.framework/OpenCL", NULL,
    };
    void *driver = NULL;
    for (const char *const *name = names; *name && !driver; name++) driver = dlopen(*name, RTLD_NOW);
    if (!driver) return "cannot load libOpenCL.so: the device has none, or this program is static";
    FUNCTIONS(FIND)
    handle platforms[16];
    uint32_t count = 0;
    if (cl.GetPlatformIDs(16, platforms, &count)) count = 0;
    for (int is_any = 0; is_any < 2; is_any++)
        for (uint32_t at = 0; at < count && at < 16 && !device; at++)
            if (cl.GetDeviceIDs(platforms[at], is_any ? ANY_DEVICE : GPU_DEVICE, 1, &device, NULL))
                device = NULL;
    if (!device) return "there is no OpenCL device";
    int32_t status = 0;
    if (!context) context = cl.CreateContext(NULL, 1, &device, NULL, NULL, &status);
    if (!status) queue = cl.CreateCommandQueue(context, device, 0, &status);
    CHECK(status, "open the device");
    return NULL;
}

static const char *compile_kernels(void)
{
    int32_t status = 0;
    const char *text = (const char *)graph.data + TABLE_BYTES;
    for (int number = 0; number < PROGRAMS; number++, text += strlen(text) + 1) {
        handle *const program = programs + number;
        if (!*program) *program = cl.CreateProgramWithSource(context, 1, &text, NULL, &status);
        CHECK(status, "take a program");
        /* A device that cannot round a division correctly refuses that option. */
        if (cl.BuildProgram(*program, 1, &device, "-w -cl-fp32-correctly-rounded-divide-sqrt", NULL, NULL)
            && cl.BuildProgram(*program, 1, &device, "-w", NULL, NULL)) {
            static char log[1 << 16];
            cl.GetProgramBuildInfo(*program, device, BUILD_LOG, sizeof log - 1, log, NULL);
            return message("OpenCL could not compile a program: %s", log);
        }
    }
    for (int at = 0; at < KERNELS; at++) {
        compiled[at] = cl.CreateKernel(programs[kernels[at].program], kernels[at].name, &status);
        CHECK(status, "find a kernel");
    }
    return NULL;
}

static int32_t upload(int64_t block, const void *data, size_t size)
{
    return size ? cl.EnqueueWriteBuffer(queue, blocks[block], true, 0, size, data, NO_EVENTS) : 0;
}

static int32_t download(int64_t block, void *data, size_t size)
{
    return size ? cl.EnqueueReadBuffer(queue, blocks[block], true, 0, size, data, NO_EVENTS) : 0;
}

static const char *load(const char *folder)
{
    if (is_loaded) return NULL;
    const char *failure;
    if ((failure = load_contents(folder, &graph)) || (failure = load_contents(folder, &weights))
        || (!queue && (failure = open_device())) || (failure = compile_kernels()))
        return failure;
    const int64_t *sizes = (const int64_t *)graph.data + 1;
    for (int at = 0; at < BLOCKS; at++) {
        int32_t status = 0; /* and no buffer may be empty */
        if (!blocks[at]) blocks[at] = cl.CreateBuffer(context, READ_WRITE, sizes[at] + 8, NULL, &status);
        CHECK(status, "allocate memory");
    }
    CHECK(upload(0, weights.data, sizes[0]), "copy the weights");
    if (weights.name) free((void *)weights.data), weights.data = NULL;
    is_loaded = true;
    return NULL;
}

static const char *launch(const int64_t *step)
{
    const handle kernel = compiled[step[1]];
    uint32_t position = 0;
    for (const int64_t *given = step + 11; given < step + 11 + 2 * step[10]; given += 2) {
        if (given[0] >= 0)
            CHECK(cl.SetKernelArg(kernel, position++, sizeof(handle), blocks + given[0]), "pass a buffer");
        CHECK(cl.SetKernelArg(kernel, position++, given[0] < 0 ? -given[0] : 8, given + 1), "pass a number");
    }
    size_t whole[3], threads[3];
    for (int axis = 0; axis < 3; axis++) whole[axis] = step[4 + axis] * (threads[axis] = step[7 + axis]);
    int32_t failure = 0;
    if (step[3] >= 0) CHECK(upload(step[3], &failure, sizeof failure), "clear a status");
    CHECK(cl.EnqueueNDRangeKernel(queue, kernel, 3, NULL, whole, threads, NO_EVENTS), "launch a kernel");
    if (step[3] >= 0) CHECK(download(step[3], &failure, sizeof failure), "read a status");
    return failure ? messages[step[2] + failure - 1] : NULL;
}

static const char *run(const void *const *inputs, void *const *outputs)
{
    if (!is_loaded) return "the model has not been loaded";
    const int64_t *const sizes = (const int64_t *)graph.data + 1;
    for (int at = 0; at < INPUTS; at++) CHECK(upload(1 + at, inputs[at], sizes[1 + at]), "copy an input");
    for (const int64_t *step = sizes + BLOCKS; *step != END; step += *step == COPY ? 6 : 11 + 2 * step[10]) {
        const char *failure = *step == LAUNCH ? launch(step) : NULL;
        if (failure) return failure;
        if (*step == COPY && step[5])
            CHECK(cl.EnqueueCopyBuffer(
                queue, blocks[step[3]], blocks[step[1]], step[4], step[2], step[5], NO_EVENTS), "copy");
    }
    for (int at = 1 + INPUTS; at < 1 + INPUTS + OUTPUTS; at++)
        CHECK(download(at, outputs[at - 1 - INPUTS], sizes[at]), "copy an output");
    return NULL;
}
