//! Try gives true times, and Stop stops.

use std::time::Duration;

use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, eventually, workers_of};

use crate::scene::*;

/// Keeps each sample run's device, start and end in `runs`.
const RECORD_RUNS: &str = "(() => {
    const plain = fetch;
    window.runs = [];
    window.fetch = (route, options) => {
        const run = { start: performance.now() };
        if (route === 'try') runs.push(Object.assign(run, JSON.parse(options.body)));
        return plain(route, options).finally(() => (run.end = performance.now()));
    };
})()";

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
fn a_device_without_double_precision_runs_a_sample_that_it_can() {
    let machine = Machine::default();
    machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha").fp64(false)]));
    let Page { browser, .. } = &Page::of(machine);
    browser.click("#sample option:nth-child(2)");
    browser.click(TRY_ALPHA);
    browser.shows(ALPHA, "Ran “Whole set, 1,000 steps”, since it has no double precision");
    browser.until("#device-software img", "it.alt.includes('Seahorse')");
    browser.shows(ALPHA, "Its time cannot be compared");
    assert!(
        !browser.has("#chart") && !browser.has(".bad") && !browser.has(&format!("{ALPHA} .time b"))
    );
}

#[test]
fn runs_that_overlapped_a_slow_one_are_repeated_alone() {
    let slow = Action::Delay(Duration::from_secs(5));
    let (page, _) = Page::with_fault(Fault::at(LAUNCH, slow).only_call(3));
    let browser = &page.browser;
    browser.evaluate("body", RECORD_RUNS);
    browser.click("#try-all");
    browser.until("#chart", "it.children.length === 3");
    browser.until("#try-all", "it.ariaDisabled === 'false'");
    let last_runs = "[...new Map(runs.map((run) => [run.device, run])).values()]";
    let is_alone =
        "(run) => runs.every((it) => it === run || it.end <= run.start || it.start >= run.end)";
    let found =
        browser.evaluate("body", &format!("runs.length > 3 && {last_runs}.every({is_alone})"));
    assert_eq!(found, true, "{}", browser.evaluate("body", "runs"));
}

#[test]
fn a_try_that_hangs_while_its_device_opens_ends_with_stop_or_another_sample() {
    let (page, driver) = Page::with_fault(Fault::at("clCreateContext", Action::Hang));
    let browser = &page.browser;
    page.machine.write("home/settings.toml", "verify_timeout = 'never'");
    let workers = || workers_of(page.server.process.0.id());
    for way_out in [TRY_ALPHA, "#sample option:nth-child(2)"] {
        driver.clear_journal().unwrap();
        browser.click(TRY_ALPHA);
        eventually("a worker opens the device", || driver.count("load").ok().filter(|&it| it > 0));
        browser.shows(ALPHA, "Running…");
        browser.click(way_out);
        eventually("the worker ends", || workers().is_empty().then_some(()));
        browser.shows(ALPHA, "In use by\nNobody");
    }
    assert!(!browser.has("#problems"));
}
