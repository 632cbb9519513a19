// Stands in for the CUDA driver, NVRTC and NVML, on machines that the tests cannot have. It keeps the rules of cuda.h
// for contexts and memory, in the host's memory, and runs no kernel. StandInDriverTest.java sets these variables:
//
//   STAND_IN_GPUS      the visible ones, as "PCI_BUS:UUID_BYTE,..."
//   STAND_IN_FOLDER    where all processes keep their pages, a file for each handle
//   STAND_IN_VERSION   of CUDA, such as 12020
//   STAND_IN_CLIQUE    of NVLink. If it is unset, there is no IMEX channel
//   STAND_IN_CONFINED  if set, as by a device cgroup, a hidden GPU's memory cannot be imported
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Word = unsigned long long;

enum Status { kOk, kInvalidValue, kOutOfMemory, kInvalidDevice = 101, kInvalidContext = 201, kNotPermitted = 800 };
enum HandleType { kDescriptor = 1, kFabric = 8 };

constexpr Word kPage = 2 << 20;
constexpr Word kCapacity = 1 << 30;

struct Gpu {
    int bus;
    int uuid;
};

std::string variable(const char* name) {
    const char* value = getenv(("STAND_IN_" + std::string(name)).c_str());
    return value != nullptr ? value : "";
}

const std::vector<Gpu> gpus = [] {
    std::vector<Gpu> all;
    std::istringstream list(variable("GPUS"));
    for (std::string entry; getline(list, entry, ',');)
        all.push_back({stoi(entry), stoi(entry.substr(entry.find(':') + 1))});
    return all;
}();

// What a file of pages is called, and so also a fabric handle.
struct Label {
    Word id;
    int uuid;
    int clique;
    int handleTypes;

    std::string path() const {
        std::ostringstream name;
        name << variable("FOLDER") << '/' << id << ' ' << uuid << ' ' << clique << ' ' << handleTypes;
        return name.str();
    }
};

Word usedBytes = 0;

// It lives while a handle or a mapping of this process names it.
struct Pages {
    Label label;
    int file;
    Word bytes;
    bool own;

    ~Pages() {
        close(file);
        usedBytes -= own ? bytes : 0;
    }
};

struct Range {
    Word bytes;
    std::shared_ptr<Pages> pages; // null for cuMemAlloc
};

struct Properties {
    int type, handleTypes, locationType, ordinal;
};

std::recursive_mutex lock;
auto& ranges = *new std::map<Word, Range>;
auto& handles = *new std::map<Word, std::shared_ptr<Pages>>;
Word handlesMade = 0;

// A context is its GPU's ordinal plus one, and a stream or a function is that plus 16.
thread_local std::vector<Word> contexts;
constexpr Word kOwned = 16;

Word current() {
    return contexts.empty() ? 0 : contexts.back();
}

Word hold(std::shared_ptr<Pages> pages) {
    handles[++handlesMade] = pages;
    return handlesMade;
}

auto rangeAt(Word address) {
    auto found = ranges.upper_bound(address);
    if (found == ranges.begin()) return ranges.end();
    --found;
    return address < found->first + found->second.bytes ? found : ranges.end();
}

void* pointer(Word address) {
    return reinterpret_cast<void*>(address);
}

Word reserve(Word address, Word bytes, int protection) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != 0 ? MAP_FIXED : 0);
    return reinterpret_cast<Word>(mmap(pointer(address), bytes, protection, flags, -1, 0));
}

template <typename T, typename V>
int give(T* result, V value) {
    *result = T(value);
    return kOk;
}

} // namespace

#define IN_CONTEXT                              \
    if (current() == 0) return kInvalidContext; \
    std::lock_guard guard(lock)
#define ON_STREAM(stream) \
    if (current() == 0 || (stream > 2 && stream != current() + kOwned)) return kInvalidContext
#define SUCCEEDS(function) \
    int function() {       \
        return kOk;        \
    }

extern "C" {

// ---- Devices and contexts

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuCtxEnablePeerAccess)

int cuDriverGetVersion(int* version) {
    return give(version, stoi(variable("VERSION")));
}
int cuGetErrorName(int status, const char** name) {
    return give(name, strdup(("error " + std::to_string(status)).c_str()));
}
int cuGetErrorString(int, const char** text) {
    return give(text, "from the stand-in");
}
int cuDeviceGetCount(int* count) {
    return give(count, gpus.size());
}
int cuDeviceGetName(char* name, int bytes, int) {
    return snprintf(name, bytes, "stand-in") < 0;
}
int cuDeviceGetPCIBusId(char* id, int bytes, int gpu) {
    return snprintf(id, bytes, "0000:%02X:00.0", gpus[gpu].bus) < 0;
}
int cuDeviceGetUuid(char* uuid, int gpu) {
    return memset(uuid, gpus[gpu].uuid, 16) == nullptr;
}
int cuDeviceCanAccessPeer(int* able, int, int) {
    return give(able, 1);
}
int cuDeviceGetP2PAttribute(int* value, int, int, int) {
    return give(value, 1);
}
int cuDevicePrimaryCtxRetain(Word* context, int gpu) {
    return give(context, gpu + 1);
}
int cuCtxGetCurrent(Word* context) {
    return give(context, current());
}
int cuCtxGetDevice(int* gpu) {
    return current() == 0 ? kInvalidContext : give(gpu, current() - 1);
}
int cuCtxPushCurrent_v2(Word context) {
    return contexts.push_back(context), kOk;
}
int cuCtxPopCurrent_v2(Word* context) {
    return give(context, current()), contexts.pop_back(), kOk;
}

int cuCtxSetCurrent(Word context) {
    if (!contexts.empty()) contexts.pop_back();
    return cuCtxPushCurrent_v2(context);
}

int cuGetProcAddress_v2(const char* name, void** function, int version, Word, int*) {
    if (version > stoi(variable("VERSION"))) return kInvalidValue;
    return give(function, dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name));
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
    enum { kSms = 16, kMajor = 75, kVirtual = 102, kDescriptors = 103, kFabricHandles = 128 };
    if (attribute == kFabricHandles && stoi(variable("VERSION")) < 12030) return kInvalidValue;
    const bool supported = attribute == kVirtual || attribute == kDescriptors || attribute == kFabricHandles;
    return give(value, attribute == kSms ? 132 : attribute == kMajor ? 10 : supported);
}

// ---- Streams, which have nothing to wait for

SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuFuncGetAttribute)

int cuFuncLoad() {
    return stoi(variable("VERSION")) < 12040 ? abort(), kInvalidValue : kOk;
}
int cuModuleGetFunction(Word* function) {
    return give(function, current() + kOwned);
}
int cuStreamCreate(Word* stream) {
    return give(stream, current() + kOwned);
}

int cuStreamGetCtx(Word stream, Word* context) {
    return stream > 2 ? give(context, stream - kOwned) : current() == 0 ? kInvalidContext : give(context, current());
}

int cuStreamQuery(Word stream) {
    ON_STREAM(stream);
    return kOk;
}

int cuStreamSynchronize(Word stream) {
    return cuStreamQuery(stream);
}
int cuStreamIsCapturing(Word stream, int* status) {
    return give(status, 0), cuStreamQuery(stream);
}
int cuLaunchKernelEx(const void*, Word function) {
    return cuStreamQuery(function);
}

int cuMemsetD8Async(Word address, unsigned char value, Word bytes, Word stream) {
    ON_STREAM(stream);
    return memset(pointer(address), value, bytes), kOk;
}

int cuMemcpyAsync(Word to, Word from, Word bytes, Word stream) {
    ON_STREAM(stream);
    return memcpy(pointer(to), pointer(from), bytes), kOk;
}

int cuMemcpyHtoDAsync_v2(Word to, Word from, Word bytes, Word stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}
int cuMemcpyDtoHAsync_v2(Word to, Word from, Word bytes, Word stream) {
    return cuMemcpyAsync(to, from, bytes, stream);
}

// ---- Plain memory

int cuMemHostAlloc(void** address, Word bytes) {
    return give(address, malloc(bytes));
}
int cuMemFreeHost(void* address) {
    return free(address), kOk;
}

int cuMemGetInfo_v2(Word* free, Word* total) {
    IN_CONTEXT;
    return give(total, kCapacity), give(free, kCapacity - usedBytes);
}

int cuMemAlloc_v2(Word* address, Word bytes) {
    IN_CONTEXT;
    if (bytes > kCapacity - usedBytes) return kOutOfMemory;
    usedBytes += bytes;
    *address = reserve(0, bytes, PROT_READ | PROT_WRITE);
    ranges[*address] = {bytes, nullptr};
    return kOk;
}

int cuMemFree_v2(Word address) {
    IN_CONTEXT;
    usedBytes -= ranges.at(address).bytes;
    munmap(pointer(address), ranges.at(address).bytes);
    return ranges.erase(address), kOk;
}

int cuMemGetAddressRange_v2(Word* base, Word* bytes, Word address) {
    IN_CONTEXT;
    const auto range = rangeAt(address);
    return range == ranges.end() ? kInvalidValue : (give(base, range->first), give(bytes, range->second.bytes));
}

int cuPointerGetAttribute(Word* value, int, Word address) {
    IN_CONTEXT;
    return rangeAt(address) == ranges.end() ? kInvalidValue : give(value, address);
}

// ---- Virtual memory

SUCCEEDS(cuMemAddressFree)

int cuMemGetAllocationGranularity(Word* bytes) {
    return give(bytes, kPage);
}

int cuMemAddressReserve(Word* address, Word bytes) {
    return bytes % kPage != 0 ? kInvalidValue
                              : give(address, (reserve(0, bytes + kPage, PROT_NONE) / kPage + 1) * kPage);
}

int cuMemCreate(Word* handle, Word bytes, const Properties* properties) {
    IN_CONTEXT;
    if (bytes % kPage != 0 || properties->type != 1 || properties->locationType != 1) return kInvalidValue;
    if (properties->handleTypes & kFabric && variable("CLIQUE").empty()) return kNotPermitted;
    if (bytes > kCapacity - usedBytes) return kOutOfMemory;
    usedBytes += bytes;
    const Label label = {std::random_device()(), gpus[properties->ordinal].uuid, atoi(variable("CLIQUE").c_str()),
                         properties->handleTypes};
    const int file = open(label.path().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return ftruncate(file, bytes) != 0
               ? kOutOfMemory
               : give(handle, hold(std::shared_ptr<Pages>(new Pages{label, file, bytes, true})));
}

int cuMemRelease(Word handle) {
    IN_CONTEXT;
    return handles.erase(handle) == 0 ? abort(), kInvalidValue : kOk;
}

// Nothing may touch it until access is set.
int cuMemMap(Word address, Word bytes, Word offset, Word handle) {
    IN_CONTEXT;
    const auto pages = handles.at(handle);
    if (offset != 0 || bytes != pages->bytes || rangeAt(address) != ranges.end()) return kInvalidValue;
    mmap(pointer(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, pages->file, 0);
    ranges[address] = {bytes, pages};
    return kOk;
}

int cuMemUnmap(Word address, Word bytes) {
    IN_CONTEXT;
    if (ranges.at(address).bytes != bytes) abort();
    reserve(address, bytes, PROT_NONE);
    return ranges.erase(address), kOk;
}

int cuMemSetAccess(Word address, Word bytes) {
    IN_CONTEXT;
    if (rangeAt(address) == ranges.end() || rangeAt(address + bytes - 1) == ranges.end()) return kInvalidValue;
    return mprotect(pointer(address), bytes, PROT_READ | PROT_WRITE);
}

int cuMemRetainAllocationHandle(Word* handle, Word address) {
    IN_CONTEXT;
    const auto range = rangeAt(address);
    return range == ranges.end() || !range->second.pages ? kInvalidValue : give(handle, hold(range->second.pages));
}

int cuMemGetAllocationPropertiesFromHandle(Properties* properties, Word handle) {
    IN_CONTEXT;
    return give(&properties->handleTypes, handles.at(handle)->label.handleTypes);
}

int cuMemExportToShareableHandle(void* exported, Word handle, int type) {
    IN_CONTEXT;
    const Pages& pages = *handles.at(handle);
    if (!(pages.label.handleTypes & type)) return kInvalidValue;
    return type == kFabric ? give(static_cast<Label*>(exported), pages.label)
                           : give(static_cast<int*>(exported), dup(pages.file));
}

int cuMemImportFromShareableHandle(Word* handle, Word shared, int type) {
    IN_CONTEXT;
    Label label = type == kFabric ? *static_cast<Label*>(pointer(shared)) : Label{};
    if (type == kDescriptor) {
        std::istringstream name(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(shared)).filename());
        name >> label.id >> label.uuid >> label.clique >> label.handleTypes;
    }
    if (type == kFabric && label.clique != atoi(variable("CLIQUE").c_str())) return kNotPermitted;
    if (!variable("CONFINED").empty() && label.uuid != gpus[0].uuid) return kInvalidDevice;
    const std::string path = label.path();
    const Word bytes = std::filesystem::file_size(path);
    return give(handle,
                hold(std::shared_ptr<Pages>(new Pages{label, open(path.c_str(), O_RDWR | O_CLOEXEC), bytes, false})));
}

// ---- NVML and NVRTC

SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlDeviceGetHandleByPciBusId_v2)
SUCCEEDS(nvrtcCreateProgram)
SUCCEEDS(nvrtcDestroyProgram)
SUCCEEDS(nvrtcAddNameExpression)
SUCCEEDS(nvrtcCompileProgram)
SUCCEEDS(nvrtcGetCUBIN)

struct FabricInfo {
    char cluster[16];
    int status;
    int clique;
    char state;
};

int nvmlDeviceGetGpuFabricInfo(void*, FabricInfo* info) {
    return give(info, FabricInfo{"cluster", 0, stoi(variable("CLIQUE")), 3});
}
int nvrtcVersion(int* major, int* minor) {
    return give(major, 0), give(minor, 0);
}
int nvrtcGetLoweredName(void*, const char*, const char** name) {
    return give(name, "kernel");
}
int nvrtcGetCUBINSize(void*, Word* bytes) {
    return give(bytes, 1);
}

} // extern "C"
