// NVIDIA's driver, as far as samebits calls it, for kernels that were compiled for this CPU.
// A block's threads take turns from barrier to barrier, forwards and backwards in alternation,
// so that a missing barrier shows.
#include <dlfcn.h>
#include <ucontext.h>

struct Index { unsigned x; } threadIdx, blockIdx;

static const int THREADS = 256;
static ucontext_t scheduler, fibers[THREADS];
static char stacks[THREADS][1 << 16];
static void (*kernel)(void*);
static void* arguments;
static int finished, contexts;

void __syncthreads() { swapcontext(&fibers[threadIdx.x], &scheduler); }
static void run() { kernel(arguments), finished++; }

extern "C" {
int cuInit(int) { return 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &contexts, 0; }
int cuCtxPushCurrent_v2(void* context) { return contexts++, context != &contexts; }
int cuCtxPopCurrent_v2(void**) { return --contexts; }
int cuModuleLoadData(void** module, const char* path) { return !(*module = dlopen(path, RTLD_NOW)); }
int cuModuleGetFunction(void** function, void* module, const char* name) {
    return !dlsym(module, name) || !(*function = dlsym(module, "enter"));
}
int cuLaunchKernel(void* function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared, void* stream, void** parameters, void** extra) {
    if (contexts != 1 || !blocks || threads != THREADS || y * z * ty * tz != 1 || shared || extra) return 1;
    kernel = (void (*)(void*))function, arguments = parameters[0];
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        finished = 0;
        for (int turn = blockIdx.x; !finished; turn++)
            for (int n = 0; n < THREADS; n++) {
                ucontext_t* own = &fibers[threadIdx.x = turn % 2 ? THREADS - 1 - n : n];
                if (turn == (int)blockIdx.x) {
                    if (finished) {  // the kernel has no barrier
                        run();
                        continue;
                    }
                    getcontext(own);
                    own->uc_stack = {stacks[threadIdx.x], 0, sizeof *stacks}, own->uc_link = &scheduler;
                    makecontext(own, run, 0);
                }
                swapcontext(&scheduler, own);
            }
        if (finished != THREADS) return 2;  // some threads left while others stood at a barrier
    }
    return 0;
}
}
