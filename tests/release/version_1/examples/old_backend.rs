//! A back end of version 1. A program is a number, and its kernel `add` adds that to each byte.

use std::collections::HashMap;
use std::sync::Mutex;

use gpuhost_abi_1::commands::{Argument, Command, Reply, Span, packed};
use gpuhost_abi_1::{Object, Raw, export, extension, list, object, record, text};
use serde_json::json;

export!(create);

extern "C" fn create(_log: Object) -> Raw<'static> {
    object("gpuhost.plugin 1", |method, arguments| match method {
        "manifest" => {
            record(json!({"id": "old_backend", "name": "Old back end", "version": "1.0.0"}))
        }
        "verify" => {
            let device = json!({
                "name": "Slide rule", "platform": "Old", "kind": "accelerator", "languages": ["abacus"],
                "memory_bytes": 1 << 30, "max_buffer_bytes": 1 << 30,
                "max_work_group_size": 1, "max_work_item_sizes": [1],
            });
            arguments[1].call("stage", [text("listing")]);
            assert_eq!(arguments[1].call("listed", [list([record(device)])]).items().len(), 1);
            arguments[1].call("checked", [list([])])
        }
        "failure_message" => arguments[0].copy(),
        "extension" => {
            extension(arguments, "gpuhost.backend", || object("gpuhost.backend 1", backend))
        }
        _ => Raw::Nothing,
    })
}

fn backend(method: &str, arguments: &[Raw<'_>]) -> Raw<'static> {
    match (method, arguments) {
        ("drivers", []) => list([record(json!({"name": "old"}))]),
        ("register", [host, driver, verdicts]) => {
            let ids = host.call("register_devices", [driver.copy(), verdicts.copy()]);
            host.call("restore_enabled", [ids]);
            Raw::Nothing
        }
        ("diagnose", _) => {
            list([record(json!({"subject": "old", "severity": "ok", "message": "it slides"}))])
        }
        ("prepare", [source]) => packed((source.json()["files"][0]["text"].as_str().unwrap(), "")),
        _ => {
            let device = Mutex::new(Device::default());
            object("gpuhost.device 1", move |method, arguments| {
                let mut device = device.lock().unwrap();
                match (method, arguments) {
                    ("submit", [command]) => {
                        packed(device.submit(postcard::from_bytes(command.bytes()).unwrap()))
                    }
                    ("attach", [id, memory]) => {
                        let Raw::Object(owner) = memory.items()[2].copy() else {
                            panic!("no owner")
                        };
                        device
                            .shared
                            .insert(id.number(), (memory.items()[0].number() as usize, owner));
                        Raw::Nothing
                    }
                    _ => Raw::Number(0),
                }
            })
        }
    }
}

#[derive(Default)]
struct Device {
    objects: HashMap<u64, Vec<u8>>,
    /// The address of each piece of shared memory, and what keeps it mapped.
    shared: HashMap<u64, (usize, Object)>,
}

impl Device {
    fn submit(&mut self, command: Command) -> Reply {
        let is_write = matches!(command, Command::Write { .. });
        match command {
            Command::Compile { id, text, .. } => {
                self.objects.insert(id, vec![text.parse().unwrap()]);
                let bytes = ("x".into(), "bytes".into(), 1, Some((1, 1)));
                let kernels = vec![("add".into(), vec![bytes], 1, None, 0)];
                return Reply::Built { binary: Vec::new(), log: String::new(), kernels };
            }
            Command::CreateBuffer { id, len, .. } => drop(self.objects.insert(id, vec![0; len])),
            Command::Release(id) => drop(self.objects.remove(&id)),
            Command::Write { to: span, memory, offset }
            | Command::Read { from: span, memory, offset } => {
                let Span::Bytes(buffer, start, len) = span;
                let own = &mut self.objects.get_mut(&buffer).unwrap()[start..][..len];
                let address = self.shared[&memory].0 + offset;
                // SAFETY: the range is mapped, and is the device's until this command has finished.
                let shared = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) };
                if is_write { own.copy_from_slice(shared) } else { shared.copy_from_slice(own) }
            }
            Command::Launch(launch) => {
                let [Argument::Memory(buffer)] = launch.arguments[..] else {
                    panic!("not one buffer")
                };
                let addend = self.objects[&launch.program][0];
                let bytes = &mut self.objects.get_mut(&buffer).unwrap()[..launch.global[0]];
                bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(addend));
            }
            _ => panic!("an unexpected command"),
        }
        Reply::Done
    }
}
