//! The commands that a device carries out, and its replies.
//!
//! They cross as postcard, which goes by position: variants may be appended, and nothing else may
//! change. Ranges and arguments have been checked before a back end sees them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::interface::{Value, from_postcard, to_postcard};
use crate::{Area, Format, Property, Sampler, Signature, TypeInfo};

/// Names a program, buffer, image, timer or piece of shared memory within one device. The host
/// chooses ids, and never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceId(pub u64);

/// What [`Backend::prepare`](super::Backend::prepare) makes of a source. Only the back end reads
/// it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compilation {
    /// The text, or whatever else tells the back end what to compile.
    pub text: String,
    /// The options.
    pub options: String,
}

/// Part of a buffer or an image. It is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Span {
    /// `len` bytes of `buffer`, from `offset`.
    Bytes { buffer: ResourceId, offset: usize, len: usize },
    /// An `area` of `image`, whose pixels have `pixel_bytes` each. Its rows are staged unpadded.
    Pixels { image: ResourceId, area: Area, pixel_bytes: usize },
}

impl Span {
    /// How many bytes it holds.
    pub fn size(&self) -> usize {
        match *self {
            Span::Bytes { len, .. } => len,
            Span::Pixels { area, pixel_bytes, .. } => area.width * area.height * pixel_bytes,
        }
    }
}

/// The first corner of a box in a buffer or an image.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// The buffer or the image.
    pub memory: ResourceId,
    /// Its column, row and slice. A buffer's column counts bytes.
    pub origin: [usize; 3],
    /// For a buffer, the bytes from one row to the next. In a copy to or from an image, the
    /// buffer's rows are unpadded.
    pub pitch: Option<usize>,
}

/// A place in memory given to [`Device::attach`](super::Device::attach).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staging {
    /// The memory.
    pub memory: ResourceId,
    /// The first byte.
    pub offset: usize,
}

/// One argument of a launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Argument {
    /// A buffer or an image.
    Memory(ResourceId),
    /// A null pointer.
    Null,
    /// A scalar, vector or struct, as its bytes.
    Bytes(Vec<u8>),
    /// This many bytes of local memory.
    Local(usize),
    /// A sampler.
    Sampler(Sampler),
}

/// One run of a kernel. Dimensions past the last are 1 in sizes and 0 in offsets.
///
/// This is what a back end receives. To start a kernel, call
/// [`Kernel::launch`](crate::Kernel::launch).
///
/// ```
/// use gpuhost_plugin_api::backend::{Argument, Launch};
///
/// fn describe(launch: &Launch) {
///     let grid = &launch.global[..launch.dimensions];
///     println!("kernel {} runs over {grid:?}", launch.kernel);
///
///     for argument in &launch.arguments {
///         if let Argument::Memory(id) = argument {
///             println!("it uses the buffer or image {id:?}");
///         }
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// The program.
    pub program: ResourceId,
    /// The kernel's index in [`Built::kernels`].
    pub kernel: usize,
    /// How many dimensions the grid has, from 1 to 3.
    pub dimensions: usize,
    /// The number of items, never zero.
    pub global: [usize; 3],
    /// The id of the first item.
    pub offset: [usize; 3],
    /// The size of a work-group, unless the driver is to choose.
    pub local: Option<[usize; 3]>,
    /// One for each parameter.
    pub arguments: Vec<Argument>,
    /// An id under which to keep the time it takes, for [`Command::Elapsed`].
    pub timer: Option<ResourceId>,
}

/// What a device is asked to do. Unless a variant names its reply, that is [`Reply::Done`] or
/// [`Reply::Queued`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Command {
    /// Compiles `source` as the program `id`. Replies [`Reply::Built`].
    Compile { id: ResourceId, source: Compilation },
    /// Makes the program `id` from an earlier [`Built`]: its `binary`, the names of its `kernels`
    /// and the `options` that it was compiled with.
    Load { id: ResourceId, binary: Vec<u8>, options: String, kernels: Vec<String> },
    /// Makes the buffer `id` of `len` bytes, `zeroed` or about to be overwritten. A lack of memory
    /// is reported now, not at first use.
    CreateBuffer { id: ResourceId, len: usize, zeroed: bool },
    /// Makes the zeroed 2D image `id`, with this `format`, `width` and `height`.
    CreateImage { id: ResourceId, format: Format, width: usize, height: usize },
    /// Asks which formats images can have. Replies [`Reply::Formats`].
    ImageFormats,
    /// Frees something once the commands that use it have finished. An unknown id is no error.
    Release(ResourceId),
    /// Copies `from` shared memory `to` the device.
    Write { to: Span, from: Staging },
    /// Copies `from` the device `to` shared memory.
    Read { from: Span, to: Staging },
    /// Copies `from` one span `to` another of the same variant and size. They do not overlap.
    Copy { from: Span, to: Span },
    /// Repeats a `pattern`, whose length is a power of two up to 128, over a `span` of a buffer.
    Fill { span: Span, pattern: Vec<u8> },
    /// Runs a kernel.
    Launch(Launch),
    /// Asks how long a finished launch with this timer took. Replies [`Reply::Elapsed`].
    Elapsed(ResourceId),
    /// Queues a command that does nothing, and finishes after all that the driver's queue holds.
    Marker,
    /// Asks for the API's own handle of a buffer or image, or with `None` for those of the context,
    /// the device and the queue. Replies [`Reply::Handles`].
    Native(Option<ResourceId>),
    /// Asks for more about a program that was just compiled. Replies [`Reply::Described`].
    /// Sent only where [`Driver::describes_programs`](super::Driver::describes_programs) is set.
    Describe(ResourceId),
    /// Copies a box of this `size`, in values or pixels of `unit` bytes, `from` one region `to`
    /// another, of which at least one is in a buffer. This and the commands below are sent only
    /// where [`DeviceInfo::command_set`](crate::DeviceInfo::command_set) is 1 or more.
    CopyRegion { from: Region, to: Region, size: [usize; 3], unit: usize },
    /// Makes the zeroed image `id` of this `format` and `size`: a 3D one, unless it `is_array`.
    CreateVolume { id: ResourceId, format: Format, size: [usize; 3], is_array: bool },
    /// Makes the buffer `id` of the `len` bytes at `offset` of another `buffer`, which outlives it.
    CreateView { id: ResourceId, buffer: ResourceId, offset: usize, len: usize },
    /// Makes the buffer `id` of the first `len` bytes of attached `memory`. A transfer between the
    /// two, at the same offset, makes them agree, and should copy nothing.
    CreateShared { id: ResourceId, memory: ResourceId, len: usize },
    /// Asks for a `property` of the device, or of a `kernel` by its program and index. Replies
    /// [`Reply::Bytes`].
    Property { kernel: Option<(ResourceId, usize)>, property: Property },
    /// Computes a known answer, given the [`Findings::known_answer`](super::Findings) of the
    /// device's check, and fails if that comes out wrong. It is a context's first command.
    KnownAnswer(Vec<u8>),
    /// Has a kernel read and write known pixels in each of these formats. Replies
    /// [`Reply::Formats`] with those that came out wrong. It may take as long as a build, and is
    /// sent only where `command_set` is 2 or more.
    CheckFormats(Vec<Format>),
}

/// A compiled program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Built {
    /// What [`Command::Load`] takes. Empty if the driver gives none; then it is not cached.
    pub binary: Vec<u8>,
    /// The compiler's warnings.
    pub log: String,
    /// Its kernels.
    pub kernels: Vec<Signature>,
}

/// A device's answer to a [`Command`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reply {
    /// The command has taken effect.
    Done,
    /// The command counts as [unfinished](super::Device::unfinished) until the device has run it.
    Queued,
    /// A compiled program.
    Built(Built),
    /// The formats that images can have.
    Formats(Vec<Format>),
    /// A time measured by the device.
    Elapsed(Duration),
    /// Handles of the API.
    Handles(Vec<usize>),
    /// More about a program.
    Described(#[serde(with = "as_json")] Description),
    /// A property's value.
    Bytes(Vec<u8>),
}

/// What is known of a compiled program besides its [`Built`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Description {
    /// The types of its kernels' parameters that their names do not explain.
    pub types: Vec<TypeInfo>,
    /// Whether it depends on more than its [`Compilation`], so that the next build compiles again.
    pub single_use: bool,
    /// For each kernel, which of its parameters it declares as inputs. Memory given to those can be
    /// read again once a failed launch has returned its error. The order of commands never relies
    /// on this.
    pub read_only: Vec<Vec<bool>>,
}

/// Puts a record inside postcard as JSON, so that it can gain fields.
mod as_json {
    use serde::de::{DeserializeOwned, Error as _};
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(
        record: &impl Serialize,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let json = serde_json::to_string(record).map_err(S::Error::custom)?;
        json.serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>, T: DeserializeOwned>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let json = String::deserialize(deserializer)?;
        serde_json::from_str(&json).map_err(D::Error::custom)
    }
}

/// Lets these types cross an interface in the postcard format.
macro_rules! crosses_as_postcard {
    ($($type:ident),*) => {$(
        impl Value for $type {
            fn layout() -> String {
                stringify!($type).into()
            }
            fn to_raw<'a>(&self) -> crate::Result<crate::abi::Raw<'a>> {
                to_postcard(self)
            }
            fn from_raw(raw: crate::abi::Raw<'_>) -> crate::Result<Self> {
                from_postcard(raw)
            }
        }
        crate::__by_value!([] $type);
    )*};
}
crosses_as_postcard!(Command, Reply, Span, Compilation);
crate::__crosses_as!([] ResourceId, "ResourceId", |id| id.0, |id| Ok(ResourceId(id)));
