//! The bytes and keys in which commands, records and leases pass between releases.

use std::time::Duration;

use gpuhost_harness::{Machine, Value, json};
use gpuhost_plugin_api::backend::*;
use gpuhost_plugin_api::interface::Value as Crossing;
use gpuhost_plugin_api::wire::{BuildOutcome, JobInput, LogRecord, Needs, Raw};
use gpuhost_plugin_api::*;

fn bytes(value: &impl Crossing) -> Vec<u8> {
    let Raw::Bytes(bytes) = value.to_raw().unwrap() else { panic!("it does not cross as bytes") };
    bytes.into()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn commands() -> Vec<Command> {
    let (id, other) = (ResourceId(1), ResourceId(2));
    let span = Span::Bytes { buffer: id, offset: 3, len: 4 };
    let area = Area { x: 5, y: 6, width: 7, height: 8 };
    let pixels = Span::Pixels { image: other, area, pixel_bytes: 9 };
    let staging = Staging { memory: other, offset: 10 };
    let mut arguments =
        vec![Argument::Memory(id), Argument::Null, Argument::Bytes(vec![11]), Argument::Local(12)];
    for (addressing, filtering) in [
        (Addressing::ClampToEdge, Filtering::Linear),
        (Addressing::Border, Filtering::Nearest),
        (Addressing::Repeat, Filtering::Nearest),
        (Addressing::Mirror, Filtering::Nearest),
    ] {
        arguments.push(Argument::Sampler(Sampler { normalized: true, addressing, filtering }));
    }
    vec![
        Command::Compile { id, source: Compilation { text: "t".into(), options: "o".into() } },
        Command::Load { id, binary: vec![2], options: "o".into(), kernels: vec!["k".into()] },
        Command::CreateBuffer { id, len: 300, zeroed: true },
        Command::CreateImage { id, format: Format::RGBA_F32, width: 3, height: 4 },
        Command::ImageFormats,
        Command::Release(id),
        Command::Write { to: span, from: staging },
        Command::Read { from: pixels, to: staging },
        Command::Copy { from: span, to: pixels },
        Command::Fill { span, pattern: vec![5, 6] },
        Command::Launch(Launch {
            program: id,
            kernel: 2,
            dimensions: 3,
            global: [4, 5, 6],
            offset: [7, 8, 9],
            local: Some([10, 11, 12]),
            arguments,
            timer: Some(other),
        }),
        Command::Elapsed(id),
        Command::Marker,
        Command::Native(Some(id)),
    ]
}

fn replies() -> Vec<Reply> {
    let kinds = {
        use ParameterKind::*;
        [Unknown, Buffer, Local, Value, Image, Sampler]
    };
    let scalars = {
        use Scalar::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F16, F32, F64]
    };
    let types = {
        use ChannelType::*;
        [Unorm8, Unorm16, Snorm8, Snorm16, U8, U16, U32, I8, I16, I32, F16, F32]
    };
    let parameter = |(scalar, kind)| Parameter {
        name: "n".into(),
        type_name: "t".into(),
        kind,
        element: Some(Element { scalar, lanes: 16 }),
    };
    let kernel = Signature {
        name: "k".into(),
        parameters: scalars.into_iter().zip(kinds.into_iter().cycle()).map(parameter).collect(),
        work_group_limit: 1,
        required_work_group: Some([2, 3, 4]),
        local_memory_bytes: 5,
    };
    let channels = [Channels::R, Channels::Rg, Channels::Rgba, Channels::Bgra].into_iter().cycle();
    let format = |(channel_type, channels)| Format { channels, channel_type };
    vec![
        Reply::Done,
        Reply::Queued,
        Reply::Built(Built { binary: vec![1], log: "l".into(), kernels: vec![kernel] }),
        Reply::Formats(types.into_iter().zip(channels).map(format).collect()),
        Reply::Elapsed(Duration::new(1, 2)),
        Reply::Handles(vec![1, 2]),
    ]
}

#[test]
fn every_command_and_reply_of_version_1_keeps_its_bytes() {
    let (commands, replies) = (commands(), replies());
    let today = commands.iter().map(bytes).chain(replies.iter().map(bytes));
    let today: String = today.map(|bytes| hex(&bytes) + "\n").collect();
    assert_eq!(today, include_str!("../../version_1/commands.txt"));
}

#[test]
fn the_commands_of_later_versions_keep_their_bytes() {
    let (id, other) = (ResourceId(1), ResourceId(2));
    let region = |memory, pitch| Region { memory, origin: [3, 4, 5], pitch };
    let mut commands = vec![
        Command::Describe(id),
        Command::CopyRegion {
            from: region(id, Some(6)),
            to: region(other, None),
            size: [7, 8, 9],
            unit: 10,
        },
        Command::CreateVolume { id, format: Format::RGBA8, size: [3, 4, 5], is_array: true },
        Command::CreateView { id, buffer: other, offset: 3, len: 4 },
        Command::CreateShared { id, memory: other, len: 3 },
    ];
    use Property::*;
    let properties = [
        WorkGroupMultiple,
        PrivateMemory,
        LocalMemory,
        VectorWidth(Scalar::F32),
        ViewAlignment,
        Native(9),
    ];
    commands
        .extend(properties.map(|property| Command::Property { kernel: Some((id, 2)), property }));
    let today = commands.iter().map(bytes).chain([bytes(&Reply::Bytes(vec![1, 2]))]);
    let today: String = today.map(|bytes| hex(&bytes) + "\n").collect();
    crate::snapshots::assert_snapshot("commands.txt", &today);
}

/// Whether `today` has all that `frozen` has. Objects may have gained keys.
fn keeps(today: &Value, frozen: &Value) -> bool {
    match (today, frozen) {
        (_, Value::Object(keys)) => keys.iter().all(|(key, it)| keeps(&today[key], it)),
        (Value::Array(today), Value::Array(frozen)) => {
            today.len() == frozen.len() && today.iter().zip(frozen).all(|(a, b)| keeps(a, b))
        }
        _ => today == frozen,
    }
}

fn read_and_written<T: Crossing>(record: &Value) -> Value {
    let read = T::from_raw(Raw::Bytes(record.to_string().into_bytes().into())).unwrap();
    String::from_utf8(bytes(&read)).unwrap().parse().unwrap()
}

#[test]
fn every_record_of_version_1_is_read_and_written_without_loss() {
    let frozen: Value = include_str!("../../version_1/records.json").parse().unwrap();
    for (name, records) in frozen.as_object().unwrap() {
        let convert = match name.as_str() {
            "build" => read_and_written::<BuildOutcome>,
            "check" => read_and_written::<Check>,
            "driver" => read_and_written::<Driver>,
            "error" => read_and_written::<Error>,
            "format" => read_and_written::<Format>,
            "job input" => read_and_written::<JobInput>,
            "job report" => read_and_written::<JobReport>,
            "log" => read_and_written::<LogRecord>,
            "manifest" => read_and_written::<Manifest>,
            "request" => read_and_written::<Needs>,
            "scope" => read_and_written::<Scope>,
            "source" => read_and_written::<Source>,
            _ => read_and_written::<Verdict>,
        };
        for record in records.as_array().unwrap() {
            assert!(keeps(&convert(record), record), "{name}: {}", convert(record));
        }
    }
}

#[test]
fn a_hint_from_a_later_release_is_ignored_and_a_requirement_is_not() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = gpuhost::Host::start("later").unwrap();
        let asking = |needs: Value| {
            let mut request = Request::any();
            request.needs =
                Needs::from_raw(Raw::Bytes(needs.to_string().into_bytes().into())).unwrap();
            host.run(request, |_| Ok("device"), || "software").unwrap()
        };
        assert_eq!(asking(json!({"hints": {"quiet_fans": "yes"}})).value, "device");
        let done = asking(json!({"requirements": {"fp128": "yes"}}));
        assert_eq!(done.value, "software");
        assert!(done.fell_back.unwrap().message().contains("`fp128`, which needs a newer"));
    });
}
