//! The page tells the truth about faults, holders, rescans and sample runs, and offers the remedy.

use std::process::Stdio;

use gpuhost_harness::simulated::{Action, Device, Fault, LOAD, Scenario};
use gpuhost_harness::{Machine, Signal, eventually, json, signal, workers_of};

use crate::browser::{Browser, ENTER};
use crate::scene::*;
use crate::server::{Process, Server};
use crate::{alpha_and_beta, two_gpus};

#[test]
fn a_crash_during_try_is_shown_and_in_the_diagnosis_until_a_later_success() {
    let (page, _) = Page::with_fault(Fault::at(LAUNCH, Action::Segfault));
    let browser = &page.browser;
    browser.click(TRY_ALPHA);
    browser.shows(ALPHA, "Had a fault");
    browser.shows("#driver-acme", "Last fault");
    for text in ["A driver crashed", "SIGSEGV", "update its driver", "Switch off acme"] {
        browser.shows("#problems", text);
    }
    browser.until("#problems", r"/\d:\d\d:\d\d/.test(it.innerText)");
    browser.screenshots("fault");
    browser.devtools("Browser.grantPermissions", json!({"permissions": []}));
    browser.click("#copy");
    browser.until(".report", "/driver acme: .*SIGSEGV/.test(it.innerText)");

    page.disarm();
    browser.click(TRY_ALPHA);
    browser.shows(ALPHA, "Selected");
    browser.until("main", "!it.querySelector('#problems')");
}

#[test]
fn the_overview_names_the_program_that_holds_the_best_card_and_where_work_goes_instead() {
    let Page { browser, machine, .. } = &Page::of(two_gpus());
    let holder =
        Process(machine.gpuhost_command("exec -- cat").stdin(Stdio::piped()).spawn().unwrap());
    browser.shows("#overview", "Using Beta for now: Alpha is taken by cat.");
    browser.screenshots("taken");
    drop(holder);
    browser.shows("#overview", "Using Alpha, the best device available");
}

#[test]
fn a_rescan_in_a_terminal_reaches_the_page() {
    let Page { browser, machine, .. } = &Page::of(Machine::default());
    browser.screenshots("no-driver");
    machine.add_driver("acme", &alpha_and_beta());
    machine.gpuhost("rescan").exits(0);
    browser.shows("#overview", "Using Alpha");
}

#[test]
fn a_suspended_server_is_noticed_and_the_page_comes_back_with_it() {
    let Page { browser, server, .. } = &Page::of(two_gpus());
    signal(server.process.0.id(), Signal::STOP);
    browser.click("#acceleration");
    browser.shows("#gone", "Your last change is not saved yet");
    browser.shows("#overview", "Not saved");
    browser.screenshots("suspended");
    signal(server.process.0.id(), Signal::CONT);
    browser.until("main", "!it.inert && !document.querySelector('#gone *')");
    browser.shows("#overview", "Acceleration is off");
}

#[test]
fn the_platform_is_chosen_among_those_seen_and_any_other_gets_a_warning() {
    let Page { browser, machine, .. } = &Page::of(two_gpus());
    let platform = "[id='setting-opencl_support.platform']";
    let offered = browser.evaluate(platform, "[...it.options].map((it) => it.text)");
    assert_eq!(offered, json!(["Every platform", "Simulated"]));
    machine.write("home/settings.toml", "[plugins.opencl_support]\nplatform = 'Nvidai'");
    browser.shows("#plugin-opencl_support", "No platform here is called “Nvidai”");
    browser.screenshots("platform");
    browser.click(&format!("{ALPHA} .clear_setting"));
    browser.shows("#overview", "Using Alpha");
}

#[test]
fn with_the_opencl_plugin_off_the_advice_is_to_switch_it_on() {
    let Page { browser, .. } = &Page::of(two_gpus());
    browser.click("#run-opencl_support");
    browser.shows("#problems", "the plugin opencl_support is switched off");
    assert_eq!(browser.evaluate("#problems", "/install/i.test(it.innerText)"), false);
    browser.screenshots("plugin-off");
    browser.click("#problems .enable_plugin");
    browser.shows("#overview", "Using Alpha");
}

#[test]
fn a_rescan_says_which_drivers_were_denied_or_timed_out() {
    let machine = Machine::default();
    machine.add_driver("banned", &alpha_and_beta());
    machine.add_driver("stuck", &Scenario::new().fault(Fault::at_load(Action::Hang)));
    machine.write("home/settings.toml", "verify_timeout = '1s'\n[[deny]]\ndriver = 'banned'");
    let Page { browser, .. } = &Page::of(machine);
    browser.screenshots("hung");
    browser.click("#rescan");
    browser.shows("#done", "banned: blocked; stuck: no answer");
}

#[test]
fn switching_acceleration_off_ends_an_idle_worker() {
    let Page { browser, server, .. } = &Page::of(two_gpus());
    let workers = || workers_of(server.process.0.id());
    browser.click(TRY_ALPHA);
    browser.until("#chart", "it.children.length === 2");
    assert_eq!(workers().len(), 1);
    browser.click("#acceleration");
    eventually("the worker ends", || workers().is_empty().then_some(()));
    browser.screenshots("off");
}

#[test]
fn a_crashing_driver_is_switched_off_and_on_again_by_keyboard_and_by_mouse() {
    let machine = two_gpus();
    let shaky = machine.add_driver("shaky", &Scenario::with_devices([Device::gpu("Gamma")]));
    let card = format!("#device-{}", machine.id_of("Gamma"));
    shaky.update(&Scenario::new().fault(Fault::at_load(Action::Segfault))).unwrap();
    let page = Page::of(machine);
    let browser = &page.browser;
    browser.screenshots("crashed");
    page.tab_to("#problems .disable_driver");
    browser.press(ENTER);
    browser.shows("#driver-shaky", "switched off");
    browser.shows(&card, "Blocked");
    browser.screenshots("driver-off");

    shaky.clear_journal().unwrap();
    page.server.address.post("change", json!({"action": "rescan"}));
    page.machine.gpuhost("doctor").exits(0);
    assert_eq!((shaky.count(LOAD).unwrap(), browser.has("#problems")), (0, false));
    browser.press(" ");
    browser.shows("#problems", "A driver crashed");

    browser.click("#problems .disable_driver");
    browser.click(&format!("{card} .enable_driver"));
    browser.shows("#driver-shaky", "crashed");
}

#[test]
fn a_driver_whose_rescan_hangs_is_not_ready_again_by_a_switch() {
    let machine = two_gpus();
    let hang = Fault::at_load(Action::Hang).while_exists(machine.path("armed"));
    machine.add_driver("shaky", &Scenario::with_devices([Device::gpu("Gamma")]).fault(hang));
    machine.write("home/settings.toml", "verify_timeout = '8s'");
    let Page { browser, machine, .. } = &Page::of(machine);
    machine.write("armed", "");
    browser.click("#rescan");
    for (switch, when_off) in [("#acceleration", "not loaded"), ("#load-shaky", "switched off")] {
        browser.shows("#driver-shaky", "checking");
        browser.click(switch);
        browser.shows("#driver-shaky", when_off);
        browser.click(switch);
    }
    browser.shows("#problems", "A driver stopped responding");
    browser.shows("#driver-shaky", "no answer");
}

#[test]
fn a_device_that_crashes_in_its_check_is_a_problem_with_its_switch() {
    let (page, _) = Page::with_fault(Fault::at(LAUNCH, Action::Segfault));
    let Page { browser, machine, .. } = &page;
    browser.click("#rescan");
    browser.shows("#done", "Alpha: not working");
    browser.shows("#overview", "Using Beta. Not working: Alpha.");
    browser.shows("#problems", "Alpha: it crashed");
    browser.screenshots("failed-device");
    machine.gpuhost("doctor").says("note  driver acme: ").says("FAIL  device ");

    browser.click("#problems .disable_device");
    browser.until("main", "!it.querySelector('#problems')");
    browser.shows(ALPHA, "Only the driver's switch stops that");
    machine.gpuhost("rescan").says("Only the driver's switch stops that");
}

#[test]
fn the_advice_in_another_applications_diagnosis_works_as_pasted() {
    let machine = two_gpus();
    machine.gpuhost("--app lab drivers disable acme").exits(0);
    let server = Server::run(&mut machine.gpuhost_command("--app lab settings --no-open"));
    let browser = Browser::at(&server);
    browser.shows("#driver-acme", "switched off");
    browser.devtools("Browser.grantPermissions", json!({"permissions": []}));
    browser.click("#copy");
    browser.shows(".report", "`gpuhost --app lab drivers enable acme`");
    machine.gpuhost("--app lab drivers enable acme").exits(0);
    browser.shows("#overview", "Using Alpha");
}

#[test]
fn a_broken_settings_file_is_named_and_nothing_else_is_blamed() {
    let machine = two_gpus();
    machine.write("home/settings.toml", "device = ");
    let server = Server::on(&machine);
    let browser = Browser::at(&server);
    browser.shows("#overview", "The settings file cannot be read");
    browser.shows("#problems", "settings.toml");
    browser.shows("#driver-acme", "not loaded");
    browser.screenshots("broken-settings");
    assert_eq!(browser.evaluate("main", "/failed|acceleration is off/i.test(it.innerText)"), false);
    machine.gpuhost("devices").says("(the settings cannot be read)").says("settings.toml");
}

#[test]
fn the_focus_and_the_cards_stay_where_they_are() {
    let machine = two_gpus();
    machine.add_driver("shaky", &Scenario::new().fault(Fault::at_load(Action::Segfault)));
    let page = Page::of(machine);
    let browser = &page.browser;
    let short = json!({"width": 1000, "height": 600, "deviceScaleFactor": 1, "mobile": false});
    browser.devtools("Emulation.setDeviceMetricsOverride", short);
    browser.click("#problems .disable_driver");
    browser.until("main", "!it.querySelector('#problems')");
    assert_eq!(
        browser.evaluate("body", "[scrollY, document.activeElement.id]"),
        json!([0, "load-shaky"])
    );

    let order = || browser.evaluate(".cards", "[...it.children].map((card) => card.id)");
    let before = order();
    browser.click("#load-acme");
    browser.shows(ALPHA, "Blocked");
    assert_eq!(order(), before);
    assert_eq!(browser.evaluate("body", "document.activeElement.id"), "load-acme");
}
