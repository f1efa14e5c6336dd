//! What the page shows when a driver, a plugin, the settings file or the application itself fails.

use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, json};

use crate::browser::Browser;
use crate::server::Server;
use crate::two_gpus;

#[test]
fn with_no_driver_the_page_says_what_to_install_and_a_rescan_finds_it() {
    let machine = Machine::default();
    machine.write("home/plugins/libbroken.so", "not a library");
    let report = machine.gpuhost("devices --json").json();
    let missing =
        report["problems"].as_array().unwrap().iter().find(|it| it["kind"] == "no_driver");
    let words =
        |key: &str| missing.unwrap().pointer(key).unwrap().as_str().unwrap()[1..].replace('`', "");
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows("#overview", "No GPU can be used");
    for text in [&words("/message"), &words("/remedy/text"), "pocl-opencl-icd"] {
        browser.shows("#problems", text);
    }
    browser.shows("#device-software", "Selected");
    browser.shows("#plugin-broken", "Not working");
    browser.until("#plugin-broken .reason", "it.innerText.length > 20");

    machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha")]));
    browser.click("#rescan[aria-disabled=false]");
    browser.shows("#overview", "Using Alpha");
    browser.until("main", "!it.querySelector('#problems')");
}

#[test]
fn a_crashed_driver_and_failed_denied_and_absent_devices_are_shown_with_reason_and_advice() {
    let machine = Machine::default();
    let devices = ["Alpha", "Liar", "Banned"].map(Device::gpu);
    let lies = Fault::wrong_numbers().on_device(1);
    machine.add_driver("acme", &Scenario::with_devices(devices).fault(lies));
    let crashes = Scenario::with_devices([Device::gpu("Hidden")]);
    machine.add_driver("shaky", &crashes.fault(Fault::at("clGetDeviceIDs", Action::Segfault)));
    machine.write(
        "home/settings.toml",
        "[[devices]]\nid = \"old\"\nname = \"Sold\"\n[[deny]]\nname = \"Banned\"\nreason = \"too loud\"",
    );
    let card = |name| format!("#device-{}", machine.id_of(name));
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows("#overview", "Using Alpha");
    for text in ["A driver crashed", "shaky", "SIGSEGV", "reinstall the driver", "Rescan"] {
        browser.shows("#problems", text);
    }
    for (name, state, reason) in [
        ("Liar", "Not working", "cannot be trusted"),
        ("Banned", "Blocked", "too loud"),
        ("Sold", "Not found", "settings are kept"),
    ] {
        let card = card(name);
        browser.shows(&card, state);
        browser.shows(&format!("{card} .reason"), reason);
        assert!(!browser.has(&format!("{card} .trial")));
    }

    let permissions = ["clipboardReadWrite", "clipboardSanitizedWrite"];
    browser.devtools("Browser.grantPermissions", json!({"permissions": permissions}));
    browser.click("#copy");
    let has_report = ".then((text) => /FAIL +driver shaky: .*SIGSEGV/.test(text))";
    browser.until("body", &format!("navigator.clipboard.readText(){has_report}"));
}

#[test]
fn the_page_stays_usable_while_a_driver_hangs() {
    let machine = two_gpus();
    let alpha = machine.id_of("Alpha");
    machine.add_driver("stuck", &Scenario::new().fault(Fault::at_load(Action::Hang)));
    let settings = "verify_timeout = \"never\"\n[[devices]]\nid = \"old\"\nname = \"Sold\"";
    machine.write("home/settings.toml", settings);
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows(".drivers", "acme 2 devices");
    browser.shows(".drivers", "stuck checking");

    browser.shows("#device-old", "Looking for it");
    browser.click("#enable-old");
    browser.click(&format!("#enable-{alpha}"));
    browser.shows("#overview", "Using Beta");
    assert_eq!(machine.read("home/settings.toml").matches("enabled = false").count(), 2);
    browser.click("#try-software");
    browser.until("#device-software img", "it.naturalWidth > 0");

    // A browser that refuses the clipboard gets the text to copy by hand.
    browser.devtools("Browser.grantPermissions", json!({"permissions": []}));
    browser.click("#copy");
    browser.shows(".report", "The driver stuck has not answered yet");
    browser.shows(".drivers", "stuck checking");
}

#[test]
fn a_fixed_value_a_failed_save_and_a_stopped_application_each_say_so() {
    let mut machine = two_gpus();
    let switch = format!("#enable-{}", machine.id_of("Alpha"));
    machine.set("GPUHOST__DEVICE", "auto");
    machine.set("GPUHOST__ENABLED", "true");
    let mut server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows("#choice-fixed", "GPUHOST__DEVICE");
    browser.shows("#acceleration-fixed", "GPUHOST__ENABLED");
    assert!(browser.has("#choice:disabled") && browser.has("#acceleration[aria-disabled=true]"));

    // Permissions do not stop root, and a folder in the lock file's place stops everyone.
    let is_lock = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "lock");
    let files = std::fs::read_dir(machine.path("home")).unwrap().map(|it| it.unwrap().path());
    let lock = files.into_iter().find(is_lock).unwrap();
    std::fs::remove_file(&lock).and_then(|()| std::fs::create_dir(&lock)).unwrap();
    browser.click(&switch);
    browser.shows("#failed", "The change was not saved");
    browser.shows("#failed", "settings.toml");
    browser.switch_is(&switch, true);
    assert_eq!(machine.device("Alpha")["enabled"], true);

    std::fs::remove_dir(&lock).unwrap();
    browser.click(&switch);
    browser.shows("#overview", "Using Beta");
    assert!(!browser.has("#failed *"));

    // The next run takes the same port, and the old page's token is no good to it.
    let port = server.address.port;
    drop(server);
    server =
        Server::run(&mut machine.gpuhost_command(&format!("settings --no-open --port {port}")));
    assert_eq!(server.address.port, port);
    browser.shows("#gone", "no longer connected");
    assert!(browser.has("main[inert]"));
    drop(browser);
}

#[test]
fn flaws_and_barred_work_are_shown_and_a_bar_can_be_lifted() {
    let machine = Machine::default();
    let gpu = |name| Scenario::with_devices([Device::gpu(name)]);
    machine.add_driver("acme", &gpu("Alpha").miscompile("<= (real)4", "<= 99"));
    machine.add_driver("other", &gpu("Beta").miscompile("turn < turns", "turn < 65535"));
    machine.gpuhost("mandelbrot --size 64x36").exits(0);
    let beta = format!("#device-{}", machine.id_of("Beta"));
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows(&beta, "Has a flaw");
    browser.shows(&beta, "cuts long loops short");
    browser.shows("#problems", "is barred from Alpha");
    browser.shows("#timings", "is barred from Alpha");
    browser.screenshots("barred");
    browser.click("#problems .forget_timings");
    browser.until("#problems", "!it.textContent.includes('barred')");
}
