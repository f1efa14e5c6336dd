//! The page and the command say where the next job goes, and it goes there.

use gpuhost_harness::simulated::{Device, Scenario};
use gpuhost_harness::{Machine, Value, eventually};

use crate::alpha_and_beta;
use crate::scene::*;

fn learning(scenario: Option<Scenario>) -> Page {
    let mut machine = Machine::default();
    machine.unset("GPUHOST__LEARN_TIMINGS");
    if let Some(scenario) = scenario {
        machine.add_driver("acme", &scenario);
    }
    Page::of(machine)
}

fn render(machine: &Machine, size: &str) -> Value {
    machine.gpuhost(&format!("mandelbrot --size {size} --json")).exits(0).json()["ran_on"][0].take()
}

/// Renders, after the command and the page's server have both said where that will run.
fn render_as_foretold(Page { machine, server, .. }: &Page) -> Value {
    let foretold = machine.gpuhost("timings --json").exits(0).json()["work"][0]["device"].take();
    eventually("the server agrees", || {
        (server.address.get("state").json()["work"][0]["device"] == foretold).then_some(())
    });
    assert_eq!(render(machine, "64x36"), foretold);
    foretold
}

#[test]
fn each_render_goes_where_it_was_said_to_whatever_the_switches() {
    let page = learning(Some(alpha_and_beta()));
    let Page { browser, machine, .. } = &page;
    let (alpha, beta) = (machine.id_of("Alpha"), machine.id_of("Beta"));
    browser.shows("#timings", "No work has been timed yet");
    assert_eq!(render(machine, "64x36"), alpha);
    browser.shows("#timings", "Software (not tried yet)");
    browser.shows("#timings", "Alpha (results checked)");
    eventually("software has won", || {
        render_as_foretold(&page);
        machine.gpuhost("timings").out.contains("in software, which is faster").then_some(())
    });
    browser.shows("#overview", "Alpha is ready, but not all work goes to it");
    browser.shows("#overview", "Mandelbrot picture runs in software, which is faster");
    browser.shows("#timings", "megapixels at usual detail) will run in software");
    assert!(browser.has("#timings circle.software"));
    machine.gpuhost("").says("will run in software").says("* Other work goes to Alpha");
    machine.gpuhost("doctor").says("Work goes to Alpha, and Mandelbrot picture to Software.");

    browser.click("#learning");
    browser.shows("#timings", "will run on Alpha, the best device, since learning is off");
    browser.shows("#overview", "Using Alpha");
    assert_eq!(render_as_foretold(&page), alpha);
    browser.click(&format!("#enable-{alpha}"));
    browser.shows("#timings", "Alpha (switched off)");
    assert_eq!(render_as_foretold(&page), beta);
    machine.gpuhost("timings on").exits(0).says("Learning is on");
    machine.gpuhost("use Alpha").exits(0);
    browser.shows("#timings", "will run on Alpha, as you chose");
    assert_eq!(render_as_foretold(&page), alpha);

    browser.click("#forget");
    browser.shows("#timings", "No work has been timed yet");
    assert_eq!(browser.evaluate("body", "document.activeElement.id"), "forget");
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
#[ignore = "it only makes pictures, into GPUHOST_TEST_SCREENSHOTS"]
fn with_no_gpu_one_and_two() {
    let one = Scenario::with_devices([Device::gpu("Acme Titan 9000")]);
    for (name, scenario) in [("none", None), ("one", Some(one)), ("two", Some(alpha_and_beta()))] {
        let Page { browser, machine, .. } = &learning(scenario);
        for size in ["320x180", "160x90", "640x360", "1280x720"].repeat(3) {
            render(machine, size);
        }
        browser.shows("#timings", if name == "none" { "No work" } else { "12 jobs timed" });
        browser.screenshots(&format!("work-{name}"));
    }
}
