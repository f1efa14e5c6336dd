//! What a person does on the page of a healthy machine.

use std::process::Stdio;

use gpuhost_harness::simulated::{Device, Platform, Scenario};
use gpuhost_harness::{Machine, Value, built, eventually, json};

use crate::browser::{Browser, ENTER, TAB};
use crate::server::{Process, Server};
use crate::two_gpus;

const NONE: [Value; 0] = [];

/// The device on which a new process gets a permit when it asks for any.
fn next_permit(machine: &Machine) -> String {
    machine.gpuhost("exec -- printenv GPUHOST_DEVICE").exits(0).out.trim().into()
}

#[test]
fn after_a_toggle_the_page_the_file_the_permits_and_a_restarted_host_agree() {
    let machine = two_gpus();
    let (alpha, beta) = (machine.id_of("Alpha"), machine.id_of("Beta"));
    let (switch, card) = (format!("#enable-{alpha}"), format!("#device-{alpha}"));
    assert_eq!(next_permit(&machine), alpha);
    let mut server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows("#overview", "Using Alpha, the best device available");
    for fact in ["Selected", "Graphics card", "8 GB", "64", "1.5 GHz", "Simulated 1.0"] {
        browser.shows(&card, fact);
    }

    browser.click(&switch);
    browser.shows("#overview", "Using Beta");
    browser.shows(&card, "Switched off");
    let file = machine.read("home/settings.toml");
    let entry = |id: &str| file.split("[[devices]]").find(|it| it.contains(id)).unwrap();
    assert!(entry(&alpha).contains("enabled = false") && entry(&beta).contains("enabled = true"));
    assert_eq!(next_permit(&machine), beta);
    machine.gpuhost("exec --device Alpha -- true").exits(1).says("disabled");
    assert_eq!(browser.complaints(), NONE);

    browser.open("about:blank");
    server = Server::on(&machine);
    browser.open(&server.address.url);
    browser.switch_is(&switch, false);
    browser.shows("#overview", "Using Beta");
    browser.click(&switch);
    browser.shows("#overview", "Using Alpha");
    assert_eq!(next_permit(&machine), alpha);
    browser.click(&format!("#choice [value={beta}]"));
    browser.shows("#overview", "Using Beta, as you chose");
    assert_eq!(next_permit(&machine), beta);

    browser.click("#acceleration");
    browser.shows("#overview", "Acceleration is off");
    machine.gpuhost("exec --device Beta -- true").exits(1).says("switched off");
}

#[test]
fn changes_and_leases_of_other_processes_appear_without_a_reload() {
    let machine = two_gpus();
    let alpha = machine.id_of("Alpha");
    let (server, card) = (Server::on(&machine), format!("#device-{alpha}"));
    let browser = Browser::at(&server);
    browser.shows(&card, "Selected");

    let hold = |application: &str| {
        let words = format!("--app {application} exec --device Alpha -- cat");
        Process(machine.gpuhost_command(&words).stdin(Stdio::piped()).spawn().unwrap())
    };
    let mut holder = hold("gpuhost");
    browser.shows(&card, "In use by\ncat");
    assert!(browser.has(&format!("{card} [title='process {}']", holder.0.id())));
    let mut waiter = hold("trainer");
    browser.shows(&card, "Waiting\ncat (trainer)");

    machine.gpuhost("disable Alpha").exits(0);
    browser.switch_is(&format!("#enable-{alpha}"), false);
    browser.shows(&card, "Work in progress will finish");
    machine.gpuhost("use software").exits(0);
    browser.until("#choice", "it.value === 'software'");
    assert!(holder.0.wait().unwrap().success() && waiter.0.wait().unwrap().success());
    browser.shows(&card, "In use by\nNobody");
    assert_eq!(browser.complaints(), NONE);
}

#[test]
fn try_shows_each_devices_picture_and_time_and_fills_the_cache_that_clear_empties() {
    let machine = two_gpus();
    let cards = ["Alpha", "Beta", "Software"].map(|it| format!("#device-{}", machine.id_of(it)));
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows("#cache-help", "Empty");

    browser.click("#try-software");
    browser.until("#device-software img", "it.naturalWidth === 960");
    assert!(!browser.has(&format!("{} img", cards[0])));
    browser.shows(&cards[0], "Selected");
    browser.click("#try-all");
    for card in &cards {
        browser.until(&format!("{card} img"), "it.naturalWidth === 960");
        browser.until(&format!("{card} .time b"), "/^[0-9.,]+ m?s$/.test(it.innerText)");
    }
    browser.until("#try-all", "it.ariaDisabled === 'false'");
    browser.shows(&format!("{} .time", cards[1]), "software");
    assert!(!machine.path("mandelbrot.png").exists());

    let picture = || browser.evaluate("#device-software img", "it.src");
    let whole_set = picture();
    browser.click("#sample option:nth-child(2)");
    browser.until("#devices", "!it.querySelector('img')");
    browser.click("#try-software");
    browser.until("#device-software img", "it.alt.includes('Seahorse')");
    assert!(picture() != whole_set);

    browser.shows("#cache-help", "of 512 MB");
    browser.click("#clear");
    browser.shows("#cache-help", "Empty");
    assert_eq!(std::fs::read_dir(machine.path("home/cache/kernels")).unwrap().count(), 0);
    assert_eq!(browser.complaints(), NONE);
}

#[test]
fn a_plugins_own_settings_and_jobs_are_drawn_from_what_it_declares_and_markup_stays_text() {
    const NAME: &str = "<img class=injected src=x onerror=alert(1)>`</h3>";
    let mut machine = Machine::default();
    let odd = Platform::new("<b class=injected>").device(Device::gpu(NAME).driver_version(NAME));
    let plain = Platform::new("Plain").device(Device::gpu("Beta"));
    machine.add_driver("acme", &Scenario::new().platform(odd).platform(plain));
    machine.set("GPUHOST_PLUGIN_PATH", built("examples/libdials.so"));
    let card = format!("#device-{}", machine.id_of(NAME));
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows(&format!("{card} h3"), NAME);
    browser.shows(&format!("{card} .facts"), "<b class=injected>");
    browser.shows("#plugin-dials", "<img class=injected");
    browser.shows("#plugin-dials", "2.1.0");

    let passes = "[id='setting-dials.passes']";
    browser.type_in(passes, &format!("many{ENTER}"));
    browser.shows("#failed", "must be a whole number");
    browser.until(passes, "it.value === ''");
    browser.type_in(passes, &format!("7{ENTER}"));
    browser.click("[id='setting-dials.dither']");
    browser.click("[id='setting-dials.quality'] [value=best]");
    eventually("it is saved", || machine.read("home/settings.toml").find("quality = \"best\""));
    browser.click("#sample [value='dials/Working']");
    browser.click("#try-software");
    browser.shows("#device-software", "False 7 best");
    browser.click("#sample [value='dials/Failing']");
    browser.click("#try-software");
    browser.click("#device-software summary");
    browser.shows("#device-software pre", "<img class=injected");

    let platform = "[id='setting-opencl_support.platform']";
    browser.click(&format!("{platform} [value=Plain]"));
    browser.shows(&card, "Blocked");
    browser.shows(&card, "allow the platform \"Plain\" only");
    assert_eq!(machine.device(NAME)["state"], "denied");
    assert!(!browser.has(".injected"));
    browser.click(&format!("{platform} [value='']"));
    browser.until(&card, "!it.innerText.includes('Blocked')");
    assert!(!machine.read("home/settings.toml").contains("platform"));

    browser.click("#run-dials");
    browser.shows("#plugin-dials", "Switched off");
    assert!(!browser.has("#sample [value='dials/Working']"));
    machine.gpuhost("dials").exits(1).says("switched off");
}

#[test]
fn the_page_is_named_for_screen_readers_works_by_keyboard_and_fits_a_narrow_dark_window() {
    let machine = two_gpus();
    let switch = format!("enable-{}", machine.id_of("Beta"));
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.until("#rescan", "it.ariaDisabled === 'false'");

    let tree = browser.devtools("Accessibility.getFullAXTree", json!({}));
    let is_control = |node: &&Value| {
        ["button", "switch", "combobox", "textbox"].iter().any(|it| node["role"]["value"] == *it)
    };
    let controls = tree["nodes"].as_array().unwrap().iter().filter(is_control);
    let names: Vec<_> = controls.map(|it| it["name"]["value"].as_str().unwrap()).collect();
    assert_eq!(
        browser.evaluate("main", "it.querySelectorAll('button,select,input').length"),
        names.len()
    );
    let distinct: std::collections::HashSet<_> = names.iter().filter(|it| !it.is_empty()).collect();
    assert_eq!(distinct.len(), names.len(), "{names:?}");
    assert!(names.contains(&"Use Beta") && names.contains(&"Try Beta"), "{names:?}");

    let focused = || browser.evaluate("body", "document.activeElement.id");
    let reached = names.iter().any(|_| {
        browser.press(TAB);
        focused() == *switch
    });
    assert!(reached);
    browser.press(" ");
    browser.shows(&format!("li:has(#{switch})"), "Switched off");
    assert_eq!(focused(), *switch);
    assert_eq!(machine.device("Beta")["enabled"], false);

    let narrow = json!({"width": 320, "height": 600, "deviceScaleFactor": 1, "mobile": false});
    browser.devtools("Emulation.setDeviceMetricsOverride", narrow);
    browser.until("html", "innerWidth === 320 && it.scrollWidth <= it.clientWidth");
    for (scheme, red) in [("dark", "< 40"), ("light", "> 220")] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.devtools("Emulation.setEmulatedMedia", features);
        browser.until("body", &format!("getComputedStyle(it).backgroundColor.match(/\\d+/) {red}"));
    }
}
