//! A machine, its server and a browser that shows its page.

use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Fault, Installed};

use crate::alpha_and_beta;
use crate::browser::{Browser, TAB};
use crate::server::Server;

pub const LAUNCH: &str = "clEnqueueNDRangeKernel";

/// A machine's page, once detection is over.
pub struct Page {
    pub browser: Browser,
    pub server: Server,
    pub machine: Machine,
}

impl Page {
    pub fn of(machine: Machine) -> Self {
        let server = Server::on(&machine);
        let browser = Browser::at(&server);
        browser.until("#rescan", "it.ariaDisabled === 'false'");
        Page { browser, server, machine }
    }

    /// Alpha and Beta, of which Alpha meets `fault` for as long as the file `armed` stays.
    pub fn with_fault(fault: Fault) -> (Self, Installed) {
        let machine = Machine::default();
        let fault = fault.on_device(0).while_exists(machine.path("armed"));
        let driver = machine.add_driver("acme", &alpha_and_beta().fault(fault));
        let page = Page::of(machine);
        page.machine.write("armed", "");
        (page, driver)
    }

    pub fn disarm(&self) {
        std::fs::remove_file(self.machine.path("armed")).unwrap();
    }

    pub fn tab_to(&self, selector: &str) {
        let is_reached = |_| {
            self.browser.press(TAB);
            self.browser.evaluate(selector, "it === document.activeElement") == true
        };
        assert!((0..40).any(is_reached), "{selector} cannot be reached");
    }
}

pub const ALPHA: &str = "[id^=device-][id*=alpha]";
pub const TRY_ALPHA: &str = "[id^=try-][id*=alpha]";
pub const TRY_BETA: &str = "[id^=try-][id*=beta]";
