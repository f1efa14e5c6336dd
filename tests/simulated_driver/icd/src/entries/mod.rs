//! The functions that a loader calls, and the dispatch table that holds them.
//!
//! Each bears its OpenCL name and has the contract that the specification gives that name. None is
//! exported, so none can be confused with the loader's function of the same name.
#![allow(unsafe_code, non_snake_case)]

mod command;
mod contexts;
mod discovery;
mod events;
mod kernels;
mod memory;
mod programs;
mod read_backs;
mod shapes;
mod transfers;

use opencl_sys::cl_icd::cl_icd_dispatch;

/// A dispatch table that threads may share.
#[repr(transparent)]
pub struct Table(cl_icd_dispatch);

// SAFETY: the table is never written, and its only raw pointers are null.
unsafe impl Sync for Table {}

macro_rules! table {
    ($($module:ident: $($name:ident),*;)*) => {
        /// What every object of this driver points to. The slots for graphics sharing and for
        /// OpenCL 2 are empty, as in a real OpenCL 1.2 driver.
        pub static TABLE: Table = Table(cl_icd_dispatch {
            $($($name: Some($module::$name),)*)*
            clGetExtensionFunctionAddress: Some(discovery::lookup),
            // SAFETY: every slot is an optional function or a raw pointer, so zero is valid.
            ..unsafe { std::mem::zeroed() }
        });

        #[test]
        fn scenarios_may_name_exactly_the_calls_in_the_table() {
            let mut names = [$($(stringify!($name)),*),*];
            names.sort_unstable();
            assert_eq!(names, gpuhost_simulated_scenario::CALLS);
        }
    };
}

table! {
    contexts: clCreateCommandQueue, clCreateCommandQueueWithProperties, clCreateContext,
        clCreateContextFromType, clFinish, clFlush, clGetCommandQueueInfo, clGetContextInfo,
        clReleaseCommandQueue, clReleaseContext, clRetainCommandQueue, clRetainContext;
    discovery: clCreateSubDevices, clGetDeviceIDs, clGetDeviceInfo,
        clGetExtensionFunctionAddressForPlatform, clGetPlatformIDs, clGetPlatformInfo,
        clReleaseDevice, clRetainDevice, clUnloadCompiler, clUnloadPlatformCompiler;
    events: clCreateUserEvent, clEnqueueBarrier, clEnqueueBarrierWithWaitList, clEnqueueMarker,
        clEnqueueMarkerWithWaitList, clEnqueueWaitForEvents, clGetEventInfo,
        clGetEventProfilingInfo, clReleaseEvent, clRetainEvent, clSetEventCallback,
        clSetUserEventStatus, clWaitForEvents;
    kernels: clCreateKernel, clCreateKernelsInProgram, clEnqueueNDRangeKernel,
        clEnqueueNativeKernel, clEnqueueTask, clGetKernelArgInfo, clGetKernelInfo,
        clGetKernelWorkGroupInfo, clReleaseKernel, clRetainKernel, clSetKernelArg;
    memory: clCreateBuffer, clCreateImage, clCreateImage2D, clCreateImage3D, clCreateSampler,
        clCreateSubBuffer, clGetImageInfo, clGetMemObjectInfo, clGetSamplerInfo,
        clGetSupportedImageFormats, clReleaseMemObject, clReleaseSampler, clRetainMemObject,
        clRetainSampler, clSetMemObjectDestructorCallback;
    programs: clBuildProgram, clCompileProgram, clCreateProgramWithBinary,
        clCreateProgramWithBuiltInKernels, clCreateProgramWithSource, clGetProgramBuildInfo,
        clGetProgramInfo, clLinkProgram, clReleaseProgram, clRetainProgram;
    read_backs: clEnqueueMapBuffer, clEnqueueMapImage, clEnqueueReadBuffer, clEnqueueReadBufferRect,
        clEnqueueReadImage;
    transfers: clEnqueueCopyBuffer, clEnqueueCopyBufferRect, clEnqueueCopyBufferToImage,
        clEnqueueCopyImage, clEnqueueCopyImageToBuffer, clEnqueueFillBuffer, clEnqueueFillImage,
        clEnqueueMigrateMemObjects, clEnqueueUnmapMemObject, clEnqueueWriteBuffer,
        clEnqueueWriteBufferRect, clEnqueueWriteImage;
}
