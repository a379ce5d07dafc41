// The calls of the CUDA driver that we make. The compiler holds them to NVIDIA's header, and they note what they get.
#include <cuda.h>

#include <cstring>

extern "C" {

// Handles that need all 64 bits.
static const auto CONTEXT = CUcontext(1ull << 40), NO_CONTEXT = CUcontext(nullptr);
static const auto MODULE = CUmodule(1ull << 41);
static const auto FUNCTION = CUfunction(1ull << 42);
static thread_local CUcontext current = NO_CONTEXT;

char image[64], function_name[64], parameters[256];
unsigned long long launch[9];  // grid, block, shared memory, stream and the size of the parameters
int device, loads, launch_status;

CUresult cuDeviceGet(CUdevice* handle, int ordinal) { return *handle = ordinal + 100, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice handle) {
    return device = handle - 100, *context = CONTEXT, CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* module, const void* data) {
    std::strcpy(image, static_cast<const char*>(data));
    return ++loads, *module = MODULE, current == CONTEXT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    std::strcpy(function_name, name);
    return *function = FUNCTION, module == MODULE ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared, CUstream stream, void** each, void** extra) {
    if (current != CONTEXT) return CUDA_ERROR_INVALID_CONTEXT;
    if (function != FUNCTION || each || extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER ||
        extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != CU_LAUNCH_PARAM_END) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const size_t size = *static_cast<size_t*>(extra[3]);
    const unsigned long long noted[] = {x, y, z, threads_x, threads_y, threads_z, shared, size_t(stream), size};
    std::memcpy(launch, noted, sizeof(noted));
    std::memcpy(parameters, extra[1], size);
    return CUresult(launch_status);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
    return *text = error == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access" : "another error", CUDA_SUCCESS;
}
}
