// NVIDIA's runtime and driver, as far as torch and samebits call them, with the CPU for a card.
// A process that preloads this has real CUDA tensors, streams, events and graphs.
#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include <driver_types.h>

using Work = std::vector<std::function<int()>>;
using Lock = std::lock_guard<std::recursive_mutex>;
struct Index { unsigned x; } threadIdx, blockIdx;

// The card's addresses fault on the host. What they hold lies ROOM bytes further on.
static const size_t ROOM = 1ull << 35;
static const int THREADS = 256;
static char *memory, *unused;
static std::map<char*, size_t> pinned, allocated;
static std::recursive_mutex mutex;
static Work *capture, arriving;
static cudaStream_t captured;
static long captures, handles = 64;
static thread_local int device, contexts, failure;

static bool on_card(const void* p) { return memory && p >= memory && p < memory + ROOM; }
static char* content(const void* p) { return (char*)p + (on_card(p) ? ROOM : 0); }
static int generation() { return atoi(getenv("IMITATED_GENERATION") ?: "8"); }
static int failed(int status) { return failure = status; }

static bool is_pinned(const void* p) {
    auto after = pinned.upper_bound((char*)p);
    return after-- != pinned.begin() && p < after->first + after->second;
}

static int submit(cudaStream_t stream, std::function<int()> work) {
    Lock lock(mutex);
    if (!capture) return work();
    if (stream != captured) return failed(cudaErrorStreamCaptureImplicit);
    return capture->push_back(work), 0;
}

static int wait_for_card() {
    Lock lock(mutex);
    if (capture) return failed(cudaErrorStreamCaptureUnsupported);
    for (auto& copy : arriving) copy();
    return arriving.clear(), 0;
}

// A block's threads take turns from barrier to barrier, forwards and backwards in alternation, so
// that a missing barrier shows.
static jmp_buf scheduler, threads[THREADS];
static char stacks[THREADS][1 << 16];
static void (*kernel)(const void*);
static const void* arguments;
static int finished;
static bool has_started[THREADS];

void __syncthreads() {
    if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

static void run_thread() {
    for (;; __syncthreads()) kernel(arguments), finished++;
}

static void take_turn(int thread) {
    if (_setjmp(scheduler)) return;
    if (has_started[threadIdx.x = thread]) _longjmp(threads[thread], 1);
    ucontext_t own;
    getcontext(&own);
    own.uc_stack = {stacks[thread], 0, sizeof *stacks}, has_started[thread] = true;
    makecontext(&own, run_thread, 0);
    setcontext(&own);
}

static int run_block() {
    finished = 0;
    for (int turn = blockIdx.x; !finished; turn++)
        for (int n = 0; n < THREADS; n++) take_turn(turn % 2 ? THREADS - 1 - n : n);
    return finished != THREADS;  // some threads left while others stood at a barrier
}

extern "C" {

// For operations.py.
size_t imitation_offset() { return ROOM; }
int imitation_is_capturing() { return capture != nullptr; }
int imitation_capture(int (*work)(), cudaStream_t stream) { return submit(stream, work); }

#define DOES_NOTHING(name) int name() { return 0; }
#define WAITS(name) int name() { return wait_for_card(); }
#define MAKES_A_HANDLE(name) int name(long* handle) { return *handle = handles++, 0; }
DOES_NOTHING(cuInit) DOES_NOTHING(cudaEventDestroy) DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventRecordWithFlags) DOES_NOTHING(cudaStreamDestroy) DOES_NOTHING(cudaGraphDestroy)
DOES_NOTHING(cudaStreamWaitEvent) DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(cudaGraphExecDestroy)
WAITS(cudaDeviceSynchronize) WAITS(cudaStreamSynchronize) WAITS(cudaEventSynchronize)
WAITS(cudaStreamQuery)
MAKES_A_HANDLE(cudaEventCreate) MAKES_A_HANDLE(cudaEventCreateWithFlags)
MAKES_A_HANDLE(cudaStreamCreateWithFlags) MAKES_A_HANDLE(cudaStreamCreateWithPriority)

int cudaEventQuery() { return arriving.empty() ? 0 : cudaErrorNotReady; }
int cudaEventElapsedTime(float* milliseconds) { return *milliseconds = clock() / 1e3, 0; }
int cudaGetLastError() { int last = failure; return failure = 0, last; }
int cudaPeekAtLastError() { return failure; }
int cudaDriverGetVersion(int* version) { return *version = 13000, 0; }
int cudaRuntimeGetVersion(int* version) { return *version = 13000, 0; }
int cudaGetDevice(int* index) { return *index = device, 0; }
int cudaSetDevice(int index) { return device = index, 0; }
int cudaDeviceGetStreamPriorityRange(int* low, int* high) { return *low = 0, *high = -1, 0; }
int cudaDeviceGetAttribute(int* value) { return *value = 1, 0; }
int cudaMemGetInfo(size_t* left, size_t* all) { return *left = *all = ROOM / 2, 0; }
// torch's own kernels cannot run here. operations.py stands in for them.
int __cudaPushCallConfiguration() { return failed(cudaErrorNoKernelImageForDevice); }
int cudaLaunchKernel() { return failed(cudaErrorNoKernelImageForDevice); }

int cudaGetDeviceCount(int* count) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = visible ? *visible != 0 : atoi(getenv("IMITATED_CARDS"));
    return *count ? 0 : cudaErrorNoDevice;
}

int cudaGetDeviceProperties(cudaDeviceProp* card, int) {
    *card = {"Imitation 9000"};
    card->major = generation(), card->minor = 9, card->totalGlobalMem = ROOM / 2;
    card->multiProcessorCount = 8, card->warpSize = 32;
    card->maxThreadsPerBlock = card->maxThreadsPerMultiProcessor = 1024;
    return 0;
}

int cudaMalloc(char** p, size_t size) {
    Lock lock(mutex);
    if (!memory) {
        unused = memory = (char*)mmap(0, 2 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
        mprotect(memory + ROOM, ROOM, PROT_READ | PROT_WRITE);
    }
    if (size > size_t(memory + ROOM - unused)) return failed(cudaErrorMemoryAllocation);
    allocated[*p = unused] = size, unused += (size + 4095) & ~4095ull;
    return memset(content(*p), 0x7b, size), 0;
}

int cudaFree(char* p) {
    Lock lock(mutex);
    return p ? madvise(content(p), allocated[p], MADV_DONTNEED) : 0;
}

int cudaHostAlloc(char** p, size_t size) {
    Lock lock(mutex);
    return pinned[*p = (char*)aligned_alloc(4096, (size + 4095) & ~4095ull)] = size, 0;
}

int cudaFreeHost(char* p) {
    Lock lock(mutex);
    return wait_for_card(), pinned.erase(p), free(p), 0;
}

int cudaPointerGetAttributes(cudaPointerAttributes* found, const void* p) {
    Lock lock(mutex);
    *found = {on_card(p) ? cudaMemoryTypeDevice : is_pinned(p) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered};
    return 0;
}

// A copy into pinned memory arrives only when the host next waits.
int cudaMemcpyAsync(void* to, const void* from, size_t size, int, cudaStream_t stream) {
    return submit(stream, [=] {
        if (!is_pinned(to)) return memmove(content(to), content(from), size), 0;
        std::vector<char> held(content(from), content(from) + size);
        arriving.push_back([=] { return memcpy(to, held.data(), size), 0; });
        return memset(to, 0x7b, size), 0;
    });
}

int cudaMemcpy(void* to, const void* from, size_t size) {
    return cudaMemcpyAsync(to, from, size, 0, 0) ?: wait_for_card();
}

int cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
    return submit(stream, [=] { return memset(content(to), value, size), 0; });
}

int cudaStreamBeginCapture(cudaStream_t stream) {
    return capture = new Work, captured = stream, captures++, 0;
}
int cudaStreamEndCapture(cudaStream_t, Work** graph) { return *graph = capture, capture = nullptr, 0; }
int cudaStreamIsCapturing(cudaStream_t stream, int* status) {
    return *status = capture && stream == captured, 0;
}
int cudaStreamGetCaptureInfo(cudaStream_t stream, int* status, long* id) {
    if (id) *id = captures;
    return cudaStreamIsCapturing(stream, status);
}
int cudaGraphGetNodes(Work* graph, void*, size_t* count) { return *count = graph->size(), 0; }
int cudaGraphInstantiateWithFlags(Work** made, Work* graph) { return *made = graph, 0; }
int cudaGraphLaunch(Work* graph) {
    for (auto& work : *graph)
        if (work()) return failed(cudaErrorAssert);
    return 0;
}

int cuGetExportTable() { return 1; }  // by which NVRTC would use the driver's cache
int cuDeviceGet(int* handle, int index) { return *handle = index, 0; }
int cuDeviceGetAttribute(int* value, int which) { return *value = which == 75 ? generation() : 9, 0; }
int cuDevicePrimaryCtxGetState(int, unsigned*, int* active) { return *active = 1, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &handles, 0; }
int cuCtxPushCurrent_v2(void* context) { return contexts++, context != &handles; }
int cuCtxPopCurrent_v2(void**) { return --contexts; }
int cuModuleLoadData(void** module, const char* path) { return !(*module = dlopen(path, RTLD_NOW)); }
int cuModuleGetFunction(void** function, void* module, const char* name) {
    return !dlsym(*function = module, name);
}

int cuLaunchKernel(void* module, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared, cudaStream_t stream, char*** parameters, void** extra) {
    if (contexts != 1 || !blocks || threads != THREADS || y * z * ty * tz != 1 || shared || extra) return 1;
    std::vector<char*> fields(*parameters, *parameters + *(int*)dlsym(module, "field_count"));
    for (char*& field : fields) {
        unsigned char is_resident;
        if (on_card(field)) field = content(field);
        else if ((size_t)field >> 40 && !mincore((void*)((size_t)field & ~4095ull), 1, &is_resident))
            return cudaErrorIllegalAddress;  // the host's
    }
    return submit(stream, [=] {
        kernel = (void (*)(const void*))dlsym(module, "enter"), arguments = fields.data();
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
            if (run_block()) return 2;
        return 0;
    });
}
}
