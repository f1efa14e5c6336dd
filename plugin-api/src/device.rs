//! What a device is called and what it can do.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A device's short name: lower case, safe in a shell, and stable across restarts and updates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DeviceId(String);

impl DeviceId {
    /// The id of the caller's own CPU code.
    pub fn software() -> Self {
        "software".into()
    }

    /// Whether this is [`DeviceId::software`].
    pub fn is_software(&self) -> bool {
        self.0 == "software"
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for DeviceId {
    fn from(id: &str) -> Self {
        DeviceId(id.to_lowercase())
    }
}

impl From<&DeviceId> for DeviceId {
    fn from(id: &DeviceId) -> Self {
        id.clone()
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The sort of hardware behind a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    #[default]
    Gpu,
    /// The CPU, through a driver.
    Cpu,
    /// The caller's own CPU code, with no driver.
    Software,
    /// Nobody can say, since the device is absent.
    Unknown,
    /// Any other processor.
    #[serde(other)]
    Accelerator,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DeviceKind::Gpu => "gpu",
            DeviceKind::Cpu => "cpu",
            DeviceKind::Software => "software",
            DeviceKind::Unknown => "unknown",
            DeviceKind::Accelerator => "accelerator",
        })
    }
}

/// A device as its driver describes it. A figure that the driver does not give is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The model's name.
    pub name: String,
    /// The name under which it is sold, where `name` is a code such as `gfx1030`.
    pub product_name: Option<String>,
    /// Who made it.
    pub vendor: String,
    /// The platform through which it is reached.
    pub platform: String,
    /// The sort of hardware.
    pub kind: DeviceKind,
    /// Whether it shares the CPU's memory.
    pub integrated: bool,
    /// Whether it admits one context at a time, as NVIDIA's cards do in exclusive mode.
    pub exclusive: bool,
    /// Whether buffers can live in memory that the application reaches too.
    pub shares_memory: bool,
    /// Whether each side then sees the other's writes without a transfer.
    pub coherent: bool,
    /// Which [commands](crate::backend::Command) its back end takes: 0 for those of version 1.0,
    /// 1 for those of 1.1, and 2 for those of 1.2.
    pub command_set: u32,
    /// The version of the API that it implements.
    pub device_version: String,
    /// The driver's version.
    pub driver_version: String,
    /// The source languages that it takes, such as `opencl-c` and `spir-v`.
    pub languages: Vec<String>,
    /// The version of its first language.
    pub language_version: String,
    /// All of its memory.
    pub memory_bytes: u64,
    /// The memory that the items of one work-group share.
    pub local_memory_bytes: u64,
    /// The largest single allocation.
    pub max_buffer_bytes: u64,
    /// How many compute units it has.
    pub compute_units: u32,
    /// Its highest clock.
    pub clock_mhz: u32,
    /// The back end's guess at its single-precision speed, used only for ranking.
    pub estimated_gflops: u64,
    /// The most items in one work-group.
    pub max_work_group_size: usize,
    /// The most items in one work-group along each dimension that it has.
    pub max_work_item_sizes: Vec<usize>,
    /// The largest 2D image, as width and height, if it has images.
    pub max_image_size: Option<[usize; 2]>,
    /// Whether it computes in double precision.
    pub fp64: bool,
    /// The extensions that it has.
    pub extensions: Vec<String>,
    /// The card's UUID, in the usual 36 characters.
    pub uuid: Option<String>,
    /// The card's full PCI address, such as `0000:01:00.0`.
    pub pci_address: Option<String>,
    /// Its place among the devices of its driver that are otherwise described alike.
    pub ordinal: u32,
    /// Environment variables that hide every other card from a program.
    pub mask: BTreeMap<String, String>,
    /// What its check found it to compute wrongly.
    pub flaws: Vec<Flaw>,
}

/// Something that a device computes wrongly, though it passes the rest of its check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Flaw {
    /// What is wrong, in lower case and without a full stop.
    pub message: String,
    /// The feature that the device may not use because of the flaw: `fp64` or an extension. `None`
    /// if any kernel may meet the flaw, in which case [`run`](crate::Services::run) passes the
    /// device over.
    pub feature: Option<String>,
}

impl Flaw {
    /// A flaw that affects only kernels that use `feature`, or any kernel if that is `None`.
    pub fn new(message: impl Into<String>, feature: Option<&str>) -> Self {
        Flaw { message: message.into(), feature: feature.map(Into::into) }
    }
}

impl DeviceInfo {
    /// What to call it in front of people: its name, after its product's name if that is known.
    pub fn label(&self) -> String {
        match &self.product_name {
            Some(product) => format!("{product} ({})", self.name),
            None => self.name.clone(),
        }
    }

    /// Whether the two have the same platform, name, UUID and PCI address, so that only their
    /// [ordinals](DeviceInfo::ordinal) could tell them apart. Figures such as memory vary between
    /// runs, so they are not compared.
    ///
    /// Two identical cards can be alike. To find one particular device, use
    /// [`DeviceInfo::is_same_as`].
    pub fn is_like(&self, other: &DeviceInfo) -> bool {
        self.platform == other.platform
            && self.name == other.name
            && self.uuid == other.uuid
            && self.pci_address == other.pci_address
    }

    /// Whether the two describe one device of one driver. Unlike [`DeviceInfo::is_like`], this
    /// compares the ordinals too.
    pub fn is_same_as(&self, other: &DeviceInfo) -> bool {
        self.is_like(other) && self.ordinal == other.ordinal
    }
}

crate::__record!("record"; DeviceId, DeviceInfo);
