//! The compute interface, the same for applications and plugins. Every call is validated here.

mod api;
mod arguments;
mod buffer;
mod context;
mod grid;
mod host_buffer;
mod image;
mod image_format;
mod kernel;
mod older_host;
mod owned;
mod pending;
mod program;
mod property;
mod regions;
mod signature;
mod source;
mod type_check;
mod volume;

pub use api::{BuildOutcome, ContextApi, ContextTasks, Resource, Unread};
pub(crate) use api::{ON_GENERAL_THREAD, WITH_EARLIER_COMMANDS};
pub use arguments::{Bytes, KernelArg, KernelArgs, Local, Null, Nullable};
pub use buffer::Buffer;
pub use context::{Context, NativeHandles};
pub use grid::Grid;
pub use host_buffer::HostBuffer;
pub use image::{Area, Image};
pub use image_format::{Addressing, ChannelType, Channels, Filtering, Format, Sampler};
pub use kernel::Kernel;
pub use pending::{Pending, Timed};
pub use program::Program;
pub use property::Property;
pub use signature::{Element, ImageKind, Parameter, ParameterKind, Scalar, Signature, TypeInfo};
pub use source::{Source, SourceFile};
pub use volume::Volume;

/// A size as people read it, such as "19.8 GiB".
fn readable_size(bytes: impl TryInto<u64>) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes.try_into().unwrap_or(u64::MAX))
}

/// Formats a requested size and the limit that it exceeds, for an error message.
///
/// If both would round to the same text, such as "4.0 GiB", the message would make no sense. Both
/// are then given in bytes.
fn distinct_sizes(requested: u64, limit: u64) -> [String; 2] {
    let rounded = [requested, limit].map(|bytes| readable_size(bytes).to_string());
    if rounded[0] != rounded[1] {
        return rounded;
    }
    [requested, limit].map(|bytes| format!("{bytes} bytes"))
}

/// A vector of zeroes. A length that the application has no memory for is an error, not an abort.
pub(crate) fn zeroed<T: bytemuck::Pod>(len: usize) -> crate::Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
        let bytes = readable_size(len.saturating_mul(size_of::<T>()));
        let message = format!("the application has no memory for {bytes}");
        crate::Error::new(crate::ErrorKind::OutOfMemory, message)
    })
}
