//! The page tells the truth about faults, holders, rescans and sample runs, and offers the remedy.

use std::process::Stdio;

use gpuhost_harness::simulated::{Action, Device, Fault, Installed, LOAD, Scenario};
use gpuhost_harness::{Machine, Signal, eventually, json, signal, workers_of};

use crate::browser::{Browser, ENTER, TAB};
use crate::server::{Process, Server};
use crate::{alpha_and_beta, two_gpus};

const LAUNCH: &str = "clEnqueueNDRangeKernel";

/// A machine's page, once detection is over.
struct Page {
    browser: Browser,
    server: Server,
    machine: Machine,
}

impl Page {
    fn of(machine: Machine) -> Self {
        let server = Server::on(&machine);
        let browser = Browser::at(&server);
        browser.until("#rescan", "it.ariaDisabled === 'false'");
        Page { browser, server, machine }
    }

    /// Alpha and Beta, of which Alpha meets `fault` for as long as the file `armed` stays.
    fn with_fault(fault: Fault) -> (Self, Installed) {
        let machine = Machine::default();
        let fault = fault.on_device(0).while_exists(machine.path("armed"));
        let driver = machine.add_driver("acme", &alpha_and_beta().fault(fault));
        let page = Page::of(machine);
        page.machine.write("armed", "");
        (page, driver)
    }

    fn disarm(&self) {
        std::fs::remove_file(self.machine.path("armed")).unwrap();
    }

    fn tab_to(&self, selector: &str) {
        let is_reached = |_| {
            self.browser.press(TAB);
            self.browser.evaluate(selector, "it === document.activeElement") == true
        };
        assert!((0..40).any(is_reached), "{selector} cannot be reached");
    }
}

const ALPHA: &str = "[id^=device-][id*=alpha]";
const TRY_ALPHA: &str = "[id^=try-][id*=alpha]";
const TRY_BETA: &str = "[id^=try-][id*=beta]";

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
fn the_error_of_a_try_goes_with_a_rescan() {
    let (page, _) = Page::with_fault(Fault::at(LAUNCH, Action::Error(-54)).from_call(2));
    page.browser.click(TRY_ALPHA);
    page.browser.shows(ALPHA, "CL_INVALID_WORK_GROUP_SIZE");
    page.disarm();
    page.browser.click("#rescan");
    page.browser.shows("#done", "Every driver was checked");
    page.browser.shows(ALPHA, "Speed not tested");
}

#[test]
fn a_try_that_hangs_shows_progress_blocks_no_other_and_can_be_stopped() {
    let (page, _) = Page::with_fault(Fault::at(LAUNCH, Action::NeverComplete));
    let browser = &page.browser;
    browser.click(TRY_ALPHA);
    browser.click(TRY_BETA);
    browser.until("#chart", "it.children.length === 2");
    browser.shows("#chart li:first-child", "Fastest");
    browser.shows("#chart", "Software");
    assert!(browser.has(&format!("{ALPHA} progress")));
    browser.screenshots("trying");

    browser.shows(TRY_ALPHA, "Stop");
    browser.click(TRY_ALPHA);
    browser.shows(ALPHA, "In use by\nNobody");
    page.disarm();
    browser.click(TRY_ALPHA);
    browser.until("#chart", "it.children.length === 3");
    assert!(!browser.has("#problems") && !page.machine.gpuhost("doctor").out.contains("fault"));
}

#[test]
fn a_suspended_server_is_noticed_and_the_page_comes_back_with_it() {
    let Page { browser, server, .. } = &Page::of(two_gpus());
    signal(server.process.0.id(), Signal::STOP);
    browser.shows("#gone", "does not answer");
    browser.screenshots("suspended");
    signal(server.process.0.id(), Signal::CONT);
    browser.until("main", "!it.inert && !document.querySelector('#gone *')");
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
fn a_device_without_double_precision_runs_a_sample_that_it_can() {
    let machine = Machine::default();
    machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha").fp64(false)]));
    let Page { browser, .. } = &Page::of(machine);
    browser.click("#sample option:nth-child(2)");
    browser.click(TRY_ALPHA);
    browser.shows(ALPHA, "Ran “Whole set, 1,000 steps”, since it has no double precision");
    browser.until("#device-software img", "it.alt.includes('Seahorse')");
    assert!(!browser.has("#chart") && !browser.has(".bad"));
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
fn what_was_learned_is_shown_and_can_be_forgotten() {
    let mut machine = Machine::default();
    machine.add_driver("acme", &alpha_and_beta());
    machine.unset("GPUHOST__LEARN_TIMINGS");
    let Page { browser, machine, server: _server } = Page::of(machine);
    assert!(!browser.has("#timings"));
    let render = || machine.gpuhost("mandelbrot --size 64x36 --json").exits(0).json();
    eventually("software is tried", || (render()["ran_on"][0] == "software").then_some(()));
    browser.shows("#timings", "jobs timed");
    browser.shows("#timings", "Software is fastest at");
    browser.shows("#timings", "to start");
    browser.screenshots("timings");
    browser.click("#forget");
    browser.until("main", "!it.querySelector('#timings')");
    machine.gpuhost("timings").says("no work has been timed");
}
