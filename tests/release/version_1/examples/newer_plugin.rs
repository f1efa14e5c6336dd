//! A plugin from some later release. It has an extension, an interface, keys and words that this
//! host has never heard of, and looks for a service that this host lacks.

use gpuhost_abi_1::{Object, Raw, export, extension, list, object, record, text};
use serde_json::json;

export!(create);

fn oracle() -> Raw<'static> {
    object("later.oracle 1\nanswer() -> u64", |_, _| Raw::Number(42))
}

extern "C" fn create(_log: Object) -> Raw<'static> {
    object("gpuhost.plugin 1", |method, arguments| match method {
        "manifest" => record(json!({
            "id": "newer_plugin", "version": "9.0.0", "icon": {"shape": "star"},
            "jobs": [{"name": "newer", "undo": true, "arguments": [{"name": "tint", "kind": "colour"}]}],
        })),
        "init" => arguments[0].call("publish", [text("later.oracle"), Raw::Number(1), oracle()]),
        "extension" if arguments[0].bytes() == b"later.oracle" => list([oracle()]),
        "extension" => extension(arguments, "gpuhost.jobs", || object("gpuhost.jobs 1", run)),
        "failure_message" => arguments[0].copy(),
        _ => Raw::Nothing,
    })
}

fn run(_: &str, arguments: &[Raw<'_>]) -> Raw<'static> {
    let found = arguments[0].call("lookup", [text("gpuhost.teleport"), Raw::Number(3)]);
    record(json!({
        "summary": format!("found {} teleports", found.items().len()), "ran_on": ["software"], "joules": 3,
        "fell_back": {"kind": "no_teleport", "message": "it had to walk"},
    }))
}
