//! The names of the moments at which a fault can strike or a record be written.

/// The moment the library is loaded, inside `dlopen`.
pub const LOAD: &str = "load";

/// The moment the process exits normally, inside `exit`.
pub const EXIT: &str = "exit";

/// Whether `pattern` covers `call`. A trailing `*` covers every OpenCL call that starts that way,
/// and never [`LOAD`] or [`EXIT`].
pub fn matches(pattern: &str, call: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => call.starts_with("cl") && call.starts_with(prefix),
        None => pattern == call,
    }
}

/// The moments that `pattern` covers.
pub(crate) fn covered_by(pattern: &str) -> impl Iterator<Item = &'static str> {
    CALLS.iter().copied().chain([LOAD, EXIT]).filter(move |call| matches(pattern, call))
}

/// Every OpenCL call that the driver implements.
pub const CALLS: &[&str] = &[
    "clBuildProgram",
    "clCompileProgram",
    "clCreateBuffer",
    "clCreateCommandQueue",
    "clCreateCommandQueueWithProperties",
    "clCreateContext",
    "clCreateContextFromType",
    "clCreateImage",
    "clCreateImage2D",
    "clCreateImage3D",
    "clCreateKernel",
    "clCreateKernelsInProgram",
    "clCreateProgramWithBinary",
    "clCreateProgramWithBuiltInKernels",
    "clCreateProgramWithSource",
    "clCreateSampler",
    "clCreateSubBuffer",
    "clCreateSubDevices",
    "clCreateUserEvent",
    "clEnqueueBarrier",
    "clEnqueueBarrierWithWaitList",
    "clEnqueueCopyBuffer",
    "clEnqueueCopyBufferRect",
    "clEnqueueCopyBufferToImage",
    "clEnqueueCopyImage",
    "clEnqueueCopyImageToBuffer",
    "clEnqueueFillBuffer",
    "clEnqueueFillImage",
    "clEnqueueMapBuffer",
    "clEnqueueMapImage",
    "clEnqueueMarker",
    "clEnqueueMarkerWithWaitList",
    "clEnqueueMigrateMemObjects",
    "clEnqueueNDRangeKernel",
    "clEnqueueNativeKernel",
    "clEnqueueReadBuffer",
    "clEnqueueReadBufferRect",
    "clEnqueueReadImage",
    "clEnqueueTask",
    "clEnqueueUnmapMemObject",
    "clEnqueueWaitForEvents",
    "clEnqueueWriteBuffer",
    "clEnqueueWriteBufferRect",
    "clEnqueueWriteImage",
    "clFinish",
    "clFlush",
    "clGetCommandQueueInfo",
    "clGetContextInfo",
    "clGetDeviceIDs",
    "clGetDeviceInfo",
    "clGetEventInfo",
    "clGetEventProfilingInfo",
    "clGetExtensionFunctionAddressForPlatform",
    "clGetImageInfo",
    "clGetKernelArgInfo",
    "clGetKernelInfo",
    "clGetKernelWorkGroupInfo",
    "clGetMemObjectInfo",
    "clGetPlatformIDs",
    "clGetPlatformInfo",
    "clGetProgramBuildInfo",
    "clGetProgramInfo",
    "clGetSamplerInfo",
    "clGetSupportedImageFormats",
    "clLinkProgram",
    "clReleaseCommandQueue",
    "clReleaseContext",
    "clReleaseDevice",
    "clReleaseEvent",
    "clReleaseKernel",
    "clReleaseMemObject",
    "clReleaseProgram",
    "clReleaseSampler",
    "clRetainCommandQueue",
    "clRetainContext",
    "clRetainDevice",
    "clRetainEvent",
    "clRetainKernel",
    "clRetainMemObject",
    "clRetainProgram",
    "clRetainSampler",
    "clSetEventCallback",
    "clSetKernelArg",
    "clSetMemObjectDestructorCallback",
    "clSetUserEventStatus",
    "clUnloadCompiler",
    "clUnloadPlatformCompiler",
    "clWaitForEvents",
];
