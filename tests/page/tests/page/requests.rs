//! The server on its own: whom it refuses, what its routes answer, and when it starts and stops.

#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;

use gpuhost::Host;
use gpuhost_harness::simulated::{Action, Fault, Scenario};
use gpuhost_harness::{Machine, Value, eventually, json};

use crate::server::{Address, Server};
use crate::two_gpus;

const SWITCH_OFF: &str = r#"{"action": "set_acceleration", "enabled": false}"#;
const ROUTES: [(&str, &str); 6] = [
    ("GET", ""),
    ("GET", "main.js"),
    ("GET", "state"),
    ("GET", "diagnosis"),
    ("POST", "change"),
    ("POST", "try"),
];

fn assert_all_refused(at: &Address, prefix: &str, headers: &str) {
    for (method, route) in ROUTES {
        let body = if method == "POST" { SWITCH_OFF } else { "" };
        let reply = at.send(&format!("{method} {prefix}/{route}"), headers, body);
        assert_eq!(reply.status, 403, "{method} {prefix}/{route}\n{headers}");
        assert!(!reply.body.contains(&at.token));
    }
    assert_eq!(at.get("state").json()["acceleration"], true);
}

#[test]
fn a_request_without_this_runs_token_is_refused() {
    let machine = Machine::default();
    let (server, other) = (Server::on(&machine), Server::on(&machine));
    let at = &server.address;
    assert_eq!(at.token.len(), 64);
    let wrong = [&other.address.token, &at.token[..63], &format!("{}0", at.token), ""];
    assert_all_refused(at, "", &at.own_headers());
    for token in wrong {
        assert_all_refused(at, &format!("/{token}"), &at.own_headers());
    }
    assert_eq!(at.post("change", SWITCH_OFF).json()["acceleration"], false);
}

#[test]
fn a_foreign_host_or_origin_is_refused_even_with_the_token() {
    let machine = Machine::default();
    let server = Server::on(&machine);
    let (at, port) = (&server.address, server.address.port);
    let (prefix, json) = (format!("/{}", at.token), "Content-Type: application/json\r\n");
    for headers in [
        String::new(),
        format!("Host: site.example:{port}\r\n"),
        format!("Host: site.example:{port}\r\nOrigin: http://site.example:{port}\r\n"),
        format!("Host: 127.0.0.1.site.example:{port}\r\n"),
        "Host: 127.0.0.1\r\n".into(),
        format!("Host: 127.0.0.1:{port}\r\nHost: site.example\r\n"),
        format!("Host: 127.0.0.1:{port}\r\nOrigin: http://site.example\r\n"),
        format!("Host: 127.0.0.1:{port}\r\nOrigin: null\r\n"),
        format!("Host: 127.0.0.1:{port}\r\nOrigin: http://127.0.0.1:1\r\n"),
    ] {
        assert_all_refused(at, &prefix, &format!("{headers}{json}"));
    }
    let local = format!("Host: localhost:{port}\r\nOrigin: http://localhost:{port}\r\n");
    assert_eq!(at.send(&format!("GET {prefix}/state"), &local, "").status, 200);
}

#[test]
fn a_body_that_is_too_large_or_wrong_is_refused_with_its_cause() {
    let machine = Machine::default();
    let server = Server::on(&machine);
    let at = &server.address;
    assert_eq!(at.post("change", format!("{SWITCH_OFF:<16385}")).status, 413);
    let as_a_form = at.own_headers().replace("application/json", "text/plain");
    assert_eq!(at.send(&format!("POST /{}/change", at.token), &as_a_form, SWITCH_OFF).status, 415);
    for (route, body, cause) in [
        ("change", json!({"action": "explode"}), "explode"),
        ("change", json!({"action": "set_acceleration"}), "enabled"),
        ("change", json!({"action": "choose_device", "device": "nowhere"}), "no device nowhere"),
        ("change", json!({"action": "set_plugin_enabled", "plugin": "x", "enabled": true}), "x"),
        ("try", json!({"job": "mandelbrot", "sample": "Mine", "device": "software"}), "Mine"),
    ] {
        let reply = at.post(route, body);
        assert_eq!(reply.status, 400, "{}", reply.body);
        assert!(reply.json()["error"]["message"].as_str().unwrap().contains(cause), "{cause}");
    }
    assert_eq!(at.get("../settings.toml").status, 404);
    assert!(!machine.path("home/settings.toml").exists());
    assert_eq!(at.post("change", format!("{SWITCH_OFF:<16384}")).status, 200);
}

#[test]
fn it_listens_on_loopback_alone_and_every_reply_has_the_strict_policy() {
    let machine = Machine::default();
    let server = Server::on(&machine);
    let at = &server.address;
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(sockets.contains(&format!("0100007F:{:04X} 00000000:0000 0A", at.port)));
    let bare = at.send(&format!("GET /{}", at.token), &at.own_headers(), "");
    assert!(bare.head.contains(&format!("location: /{}/\r\n", at.token)));
    for reply in [at.get(""), at.get("state"), at.get("missing"), at.send("GET /", "", ""), bare] {
        assert!(reply.head.contains("content-security-policy: default-src 'none';"));
        assert!(reply.head.contains("frame-ancestors 'none'") && !reply.head.contains("unsafe"));
    }
}

#[test]
fn the_manual_names_every_key_of_the_state() {
    fn keys(value: &Value) -> Vec<String> {
        match value {
            Value::Array(items) => items.iter().flat_map(keys).collect(),
            Value::Object(map) => {
                // The names of a phrase's values are in the manual's list of messages.
                let inner = map.iter().filter(|(key, _)| *key != "values").map(|(_, value)| value);
                map.keys().cloned().chain(inner.flat_map(keys)).collect()
            }
            _ => Vec::new(),
        }
    }
    let mut machine = two_gpus();
    machine.unset("GPUHOST__LEARN_TIMINGS");
    machine.write(&format!("home/plugins/libbroken{}", gpuhost_harness::DLL), "not a library");
    machine.add_driver("shaky", &Scenario::new().fault(Fault::at_load(Action::Abort)));
    let flawed = Scenario::with_devices([gpuhost_harness::simulated::Device::gpu("Gamma")]);
    machine.add_driver("flawed", &flawed.miscompile("ulong wide", "uint wide"));
    let server = Server::on(&machine);
    let state = eventually("detection is over", || {
        Some(server.address.get("state").json()).filter(|state| state["detecting"] == false)
    });
    let manual = include_str!("../../../../docs/settings-page.md");
    let documented = manual.split("```text").nth(1).unwrap().split("```").next().unwrap();
    let documented = documented.split('"').skip(1).step_by(2).map(String::from);
    let mut documented: std::collections::BTreeSet<_> = documented.collect();
    // Nobody holds a lease here.
    documented.retain(|key| key != "pid" && key != "program");
    assert_eq!(documented, keys(&state).into_iter().collect());
}

#[test]
#[cfg(unix)]
fn the_command_opens_a_browser_unless_told_not_to_and_names_a_port_that_is_taken() {
    let mut machine = Machine::default();
    let opener = machine.write("bin/xdg-open", "#!/bin/sh\necho \"$1\" >> opened\n");
    std::fs::set_permissions(opener, PermissionsExt::from_mode(0o755)).unwrap();
    machine.set("PATH", machine.path("bin"));
    let quiet = Server::on(&machine);
    let opening = Server::run(&mut machine.gpuhost_command("settings"));
    let opened = eventually("a browser is started", || {
        std::fs::read_to_string(machine.path("opened")).ok().filter(|it| it.ends_with('\n'))
    });
    assert_eq!(opened.trim(), opening.address.url);
    let port = quiet.address.port;
    machine.gpuhost(&format!("settings --port {port}")).exits(1).says(&format!("port {port}"));
}

#[test]
fn an_application_serves_its_own_host_until_the_handle_is_dropped_even_during_a_hung_rescan() {
    Machine::inside(Machine::default, |machine| {
        let host = Host::start("photo-lab").unwrap();
        let page = host.serve_settings(0).unwrap();
        let at = Address::parse(page.address());
        assert_eq!(at.get("state").json()["application"], "photo-lab");
        assert!(!format!("{page:?}").contains(&at.token));
        at.post("change", json!({"action": "choose_device", "device": "software"}));
        assert_eq!(host.settled_status().chosen, Some("software".into()));

        machine.write("home/apps/photo-lab/settings.toml", "verify_timeout = \"never\"");
        let stuck =
            machine.add_driver("stuck", &Scenario::new().fault(Fault::at_load(Action::Hang)));
        let line = format!("POST /{}/change", at.token);
        let _rescan = at.begin(&line, &at.own_headers(), r#"{"action": "rescan"}"#);
        eventually("the rescan hangs", || stuck.count("load").ok().filter(|&loads| loads > 0));
        drop(page);
        let again = host.serve_settings(at.port).unwrap();
        assert_eq!(at.get("state").status, 403);
        assert_eq!(Address::parse(again.address()).get("state").status, 200);
    });
}
