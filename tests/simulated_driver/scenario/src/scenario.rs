//! A whole simulated driver: its platforms, its faults and what it records.

use serde::{Deserialize, Serialize};

use crate::calls::covered_by;
use crate::{Device, Fault, Text, setters};

/// One platform of a [`Scenario`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Platform {
    /// `CL_PLATFORM_NAME`.
    pub name: Text,
    /// `CL_PLATFORM_VENDOR`.
    pub vendor: Text,
    /// `CL_PLATFORM_VERSION`.
    pub version: Text,
    /// The devices, in the order in which they are listed. There may be none.
    pub devices: Vec<Device>,
    /// Whether `CUDA_VISIBLE_DEVICES` selects and orders the devices. When it leaves none, the
    /// platform is hidden too.
    pub honour_cuda_visible_devices: bool,
}

impl Default for Platform {
    fn default() -> Self {
        Self::new("Simulated")
    }
}

impl Platform {
    /// A platform with no device yet.
    pub fn new(name: impl Into<Text>) -> Self {
        Self {
            name: name.into(),
            vendor: "Simulated".into(),
            version: "OpenCL 1.2 Simulated".into(),
            devices: Vec::new(),
            honour_cuda_visible_devices: false,
        }
    }

    setters! {
        vendor: impl Into<Text>,
        version: impl Into<Text>,
        honour_cuda_visible_devices: bool,
    }

    /// Adds a device.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        self.devices([device])
    }

    /// Adds several devices.
    #[must_use]
    pub fn devices(mut self, devices: impl IntoIterator<Item = Device>) -> Self {
        self.devices.extend(devices);
        self
    }
}

/// Everything that one copy of the driver plays. A process reads it once, on loading the library.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// The platforms. There may be none.
    pub platforms: Vec<Platform>,
    /// The faults. When several strike one call, they act in this order.
    pub faults: Vec<Fault>,
    /// The calls to write in the journal, named as in [`Fault::calls`]. Loads are always written.
    pub recorded: Vec<String>,
    /// Whether to abort when two queues use memory with no wait between them, or when an event is
    /// released that was polled to its end and never waited for.
    pub strict: bool,
    /// Pieces of source text, each with what the compiler makes of it.
    pub miscompiled: Vec<(String, String)>,
}

impl Default for Scenario {
    fn default() -> Self {
        let recorded = [
            "clCreateContext",
            "clCreateContextFromType",
            "clCreateProgramWithSource",
            "clCreateProgramWithBinary",
            "clBuildProgram",
            "clCompileProgram",
            "clLinkProgram",
        ];
        Self {
            platforms: Vec::new(),
            faults: Vec::new(),
            recorded: recorded.map(Into::into).into(),
            strict: false,
            miscompiled: Vec::new(),
        }
    }
}

impl Scenario {
    setters! { strict: bool }

    /// A driver with no platform yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A driver with one platform, named "Simulated", that holds `devices`.
    pub fn with_devices(devices: impl IntoIterator<Item = Device>) -> Self {
        Self::new().platform(Platform::default().devices(devices))
    }

    /// Adds a platform.
    #[must_use]
    pub fn platform(mut self, platform: Platform) -> Self {
        self.platforms.push(platform);
        self
    }

    /// Has the compiler read `wrong` wherever a source has `right`.
    #[must_use]
    pub fn miscompile(mut self, right: &str, wrong: &str) -> Self {
        self.miscompiled.push((right.into(), wrong.into()));
        self
    }

    /// Adds a fault.
    #[must_use]
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Writes `call` in the journal too: an OpenCL name, a prefix such as `clEnqueue*`, or `exit`.
    #[must_use]
    pub fn record(mut self, call: impl Into<String>) -> Self {
        self.recorded.push(call.into());
        self
    }

    /// Says what is wrong with a scenario that names an unknown call or an impossible fault.
    pub fn check(&self) -> Result<(), String> {
        self.faults.iter().try_for_each(Fault::check)?;
        match self.recorded.iter().find(|pattern| covered_by(pattern).next().is_none()) {
            Some(unknown) => Err(format!("the simulated driver has no call named {unknown}")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Action;

    #[test]
    fn a_fault_that_could_never_strike_is_refused() {
        let problem = |fault| Scenario::new().fault(fault).check().unwrap_err();
        assert!(problem(Fault::at("clBuildProgramme", Action::Hang)).contains("no call named"));
        assert!(problem(Fault::at("clFinish", Action::WrongNumbers)).contains("no effect"));
        assert!(problem(Fault::at("clFinish", Action::Hang).on_parameter(1)).contains("parameter"));
        assert!(problem(Fault::at_load(Action::Hang).on_device(0)).contains("no one platform"));
    }

    #[test]
    fn a_scenario_in_json_needs_only_what_differs_from_the_defaults() {
        let json = r#"{
            "platforms": [{ "devices": [{ "name": "Alpha" }, { "name": [66, 255] }] }],
            "faults": [{ "calls": ["clBuildProgram"], "action": { "error": -5 }, "times": 1 }]
        }"#;
        let expected = Scenario::with_devices([Device::gpu("Alpha"), Device::gpu(b"B\xff")])
            .fault(Fault::at("clBuildProgram", Action::Error(-5)).times(1));
        assert_eq!(serde_json::from_str::<Scenario>(json).unwrap(), expected);
    }
}
