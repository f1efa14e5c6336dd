//! A job of version 1. It builds `--source` on a leased device, runs the first kernel over the
//! bytes 1, 2 and 3, and reports them with its setting `greeting`.

use gpuhost_abi_1::commands::{Argument, Command, Launch, Span, packed};
use gpuhost_abi_1::{Object, Raw, export, extension, object, record, text};
use serde_json::json;

export!(create);

extern "C" fn create(log: Object) -> Raw<'static> {
    let log = Raw::Object(log);
    object("gpuhost.plugin 1", move |method, arguments| match method {
        "manifest" => record(json!({
            "id": "old_job", "name": "Old job", "version": "1.0.0", "description": "Of version 1.",
            "dependencies": [{"id": "opencl_support", "min_version": "1.0.0"}],
            "jobs": [{"name": "old", "about": "Run a kernel", "arguments": [
                {"name": "source", "kind": "text", "help": "The program", "short": "s"}]}],
            "settings": [{"name": "greeting", "kind": "text", "help": "A word", "default": "hello"}],
        })),
        "init" => {
            log.call("log", [record(json!({"level": 2, "target": "old", "text": "old news"}))])
        }
        "failure_message" => arguments[0].copy(),
        "extension" => extension(arguments, "gpuhost.jobs", || {
            object("gpuhost.jobs 1", |_, arguments| run(&arguments[0], arguments[1].items()))
        }),
        _ => Raw::Nothing,
    })
}

fn run(host: &Raw<'_>, call: &[Raw<'_>]) -> Raw<'static> {
    let [input, request, observer] = call else { panic!("not a call") };
    let leases = host.call("acquire", [request.copy(), Raw::Number(1)]);
    let context = &leases.items()[0].items()[1].items()[0];
    let id = |resource: &Raw<'_>| resource.call("id", []).number();

    let source = json!({"files": [{"name": "old", "text": input.json()["arguments"]["source"]}]});
    let (program, buffer) =
        (context.call("build", [record(source)]), context.call("reserve", [Raw::Number(3)]));
    let (mut bytes, span) = ([1, 2, 3], || packed(Span::Bytes(id(&buffer), 0, 3)));
    context
        .call("call", [packed(Command::CreateBuffer { id: id(&buffer), len: 3, zeroed: false })]);
    context.call("write", [span(), Raw::Lent(bytes[..].into()), Raw::Number(0)]);
    let launch = Launch {
        program: id(&program.items()[0]),
        kernel: 0,
        dimensions: 1,
        global: [3, 1, 1],
        offset: [0; 3],
        local: None,
        arguments: vec![Argument::Memory(id(&buffer))],
        timer: None,
    };
    context.call("submit", [packed(Command::Launch(launch))]);
    context.call("read", [span(), Raw::LentMut((&mut bytes[..]).into()), Raw::Number(0)]);
    assert!(
        context.call("extension", [text("gpuhost.teleport"), Raw::Number(1)]).items().is_empty()
    );
    observer.call("progress", [Raw::Number(1), Raw::Number(1)]);

    let greeting = host.call("setting", [text("greeting")]);
    record(json!({
        "summary": format!("{} {bytes:?}", String::from_utf8_lossy(greeting.items()[0].bytes())),
        "ran_on": [context.call("device", []).items()[0].json()],
        "elapsed": {"secs": 0, "nanos": 1},
    }))
}
