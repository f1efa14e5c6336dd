//! A whole back end that knows nothing of OpenCL. Its language, `abacus`, is one number, and a
//! program's one kernel, `add`, adds that number to each byte of a buffer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use gpuhost_plugin_api::backend::*;
use gpuhost_plugin_api::*;

#[derive(Default)]
struct Abacus;

export_plugin!(Abacus);

impl Plugin for Abacus {
    fn manifest(&self) -> Manifest {
        Manifest::new("abacus", "1.0.0")
    }

    fn backend(&self) -> Option<Arc<dyn Backend>> {
        Some(Arc::new(Abacus))
    }

    fn verify(&self, _: &Driver, report: &Verification) -> Result<()> {
        let mut device = DeviceInfo::default();
        (device.name, device.platform) = ("Abacus".into(), "Beads".into());
        (device.kind, device.languages) = (DeviceKind::Accelerator, vec!["abacus".into()]);
        (device.memory_bytes, device.max_buffer_bytes) = (1 << 30, 1 << 30);
        (device.max_work_group_size, device.max_work_item_sizes) = (1, vec![1]);
        report.devices(&[device], |_| Ok(()))
    }
}

impl Backend for Abacus {
    fn drivers(&self) -> Result<Vec<Driver>> {
        Ok(vec![Driver::new("beads", "")])
    }

    fn register(&self, host: &Registrar, driver: &Driver, devices: Vec<Verdict>) -> Result<()> {
        host.restore_enabled(&host.register_devices(driver, &devices)?).map(drop)
    }

    fn diagnose(&self, _: &Services, devices: Vec<DeviceInfo>) -> Result<Vec<Check>> {
        Ok(vec![Check::ok("beads", format!("{} counted", devices.len()))])
    }

    fn prepare(&self, source: &Source) -> Result<Compilation> {
        let text = source.files.iter().map(|file| file.text.trim()).collect();
        Ok(Compilation { text, options: String::new() })
    }

    fn open(&self, _: &DeviceInfo) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(Frame::default()))
    }
}

/// An open device. Programs and buffers are both just bytes.
#[derive(Default)]
struct Frame {
    objects: Mutex<HashMap<ResourceId, Vec<u8>>>,
    shared: Mutex<HashMap<ResourceId, SharedMemory>>,
}

#[allow(unsafe_code)]
impl Device for Frame {
    fn submit(&self, command: &Command) -> Result<Reply> {
        let mut objects = self.objects.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        match command {
            Command::Compile { id, source } => {
                let log = format!("{} is no number from 0 to 255", source.text);
                let refusal =
                    Error::new(ErrorKind::BuildFailed, "it does not compile").with_log(log);
                objects.insert(*id, vec![source.text.parse().map_err(|_| refusal)?]);
                return Ok(Reply::Built(built()));
            }
            Command::CreateBuffer { id, len, .. } => drop(objects.insert(*id, vec![0; *len])),
            Command::Release(id) => drop(objects.remove(id)),
            Command::Write { to: Span::Bytes { buffer, offset, len }, from } => {
                let target = &mut objects.entry(*buffer).or_default()[*offset..][..*len];
                let source = shared[&from.memory].address(from.offset, *len)?;
                // SAFETY: those bytes are the device's until this command has finished.
                unsafe { source.copy_to(target.as_mut_ptr(), *len) }
            }
            Command::Read { from: Span::Bytes { buffer, offset, len }, to } => {
                let target = shared[&to.memory].address(to.offset, *len)?;
                // SAFETY: as for a write.
                unsafe { target.copy_from(objects[buffer][*offset..][..*len].as_ptr(), *len) }
            }
            Command::Launch(Launch { program, global, arguments, .. }) => {
                let [Argument::Memory(buffer)] = arguments[..] else {
                    return Err(Error::invalid("`add` takes one buffer"));
                };
                let addend = objects[program][0];
                let bytes = objects.entry(buffer).or_default().iter_mut().take(global[0]);
                bytes.for_each(|byte| *byte = byte.wrapping_add(addend));
            }
            _ => return Err(Error::new(ErrorKind::Unsupported, "an abacus cannot do that")),
        }
        Ok(Reply::Done)
    }

    fn attach(&self, id: ResourceId, memory: SharedMemory) -> Result<()> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner).insert(id, memory);
        Ok(())
    }

    fn unfinished(&self, _: Duration) -> Result<usize> {
        Ok(0)
    }
}

fn built() -> Built {
    let (name, type_name) = ("x".into(), "bytes".into());
    let add = Signature {
        name: "add".into(),
        parameters: vec![Parameter { name, type_name, kind: ParameterKind::Buffer, element: None }],
        work_group_limit: 1,
        required_work_group: None,
        local_memory_bytes: 0,
    };
    Built { binary: Vec::new(), log: String::new(), kernels: vec![add] }
}
