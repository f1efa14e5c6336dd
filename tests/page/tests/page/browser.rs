//! Headless Chromium, driven through chromedriver with real clicks and keys.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::prelude::*;
use gpuhost_harness::{Value, eventually, json};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;

use crate::server::Server;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--force-prefers-reduced-motion",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1100,1600",
];

/// Keeps a click on anything else from the page, until `endGuard` says whether there was a hit.
/// WebDriver chooses an option without a pointer, so that cannot miss.
const IGNORE_A_MISS: &str = "(selector => {
    let hasHit = false;
    const guard = event => {
        hasHit ||= event.target.closest(selector) !== null;
        if (!hasHit) {
            event.preventDefault();
            event.stopPropagation();
        }
    };
    addEventListener('click', guard, true);
    window.endGuard = () => {
        removeEventListener('click', guard, true);
        return hasHit || document.querySelector(selector)?.tagName === 'OPTION';
    };
})(arguments[0])";

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    /// The URL of the WebDriver session.
    session: String,
    folder: TempDir,
}

impl Browser {
    /// A browser that shows the server's page.
    pub fn at(server: &Server) -> Self {
        let folder = TempDir::new().unwrap();
        let output = folder.path().join("output");
        let driver = Command::new("chromedriver")
            .arg("--port=0")
            .envs(["HOME", "TMPDIR"].map(|name| (name, folder.path())))
            .stdout(std::fs::File::create(&output).unwrap())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("chromedriver is not on PATH: run tests/run");
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build();
        let mut browser = Browser { driver, agent: agent.into(), session: String::new(), folder };
        let port: u16 = eventually("chromedriver listens", || {
            let said = std::fs::read_to_string(&output).ok()?;
            said.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        });

        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}/profile", browser.folder.path().display()));
        flags.extend(geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        browser.session = format!("http://127.0.0.1:{port}/session");
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.open(&server.address.url);
        browser
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url}));
    }

    fn attempt(&self, path: &str, body: Value) -> Result<Value, Value> {
        let request = self.agent.post(format!("{}{path}", self.session));
        let mut reply = request.content_type("application/json").send(body.to_string()).unwrap();
        let value = serde_json::from_reader::<_, Value>(reply.body_mut().as_reader()).unwrap();
        if reply.status().is_success() { Ok(value["value"].clone()) } else { Err(value) }
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        self.attempt(path, body).unwrap()
    }

    /// A command of Chromium's DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    /// The value of a JavaScript expression, in which `it` is the first match of `selector`.
    #[track_caller]
    pub fn evaluate(&self, selector: &str, expression: &str) -> Value {
        let script =
            format!("const it = document.querySelector(arguments[0]); return {expression}");
        self.call("/execute/sync", json!({"script": script, "args": [selector]}))
    }

    pub fn has(&self, selector: &str) -> bool {
        self.evaluate(selector, "it !== null") == true
    }

    #[track_caller]
    pub fn until(&self, selector: &str, condition: &str) {
        eventually(&format!("{selector}: {condition}"), || {
            let holds = self.evaluate(selector, &format!("it !== null && {condition}")) == true;
            // Asking without a pause would take the cores from the work that is waited for.
            std::thread::sleep(Duration::from_millis(if holds { 0 } else { 80 }));
            holds.then_some(())
        });
    }

    /// Waits until the element shows this text.
    #[track_caller]
    pub fn shows(&self, selector: &str, text: &str) {
        self.until(selector, &format!("it.innerText.includes({})", json!(text)));
    }

    #[track_caller]
    pub fn switch_is(&self, selector: &str, on: bool) {
        self.until(selector, &format!("it.ariaChecked === '{on}'"));
    }

    /// Does something to an element, once it is there and nothing covers it.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{selector} takes a {action}"), || {
            let query = json!({"using": "css selector", "value": selector});
            let found = self.attempt("/element", query).ok()?;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.attempt(&format!("/element/{element}/{action}"), body.clone()).ok()
        });
    }

    /// News can shift the page just as the click is made. One that misses is made again.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        eventually(&format!("a click hits {selector}"), || {
            self.evaluate(selector, IGNORE_A_MISS);
            self.act(selector, "click", json!({}));
            (self.evaluate(selector, "window.endGuard?.() ?? true") == true).then_some(())
        });
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text}));
    }

    /// Presses a key wherever the focus is.
    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.call("/actions", json!({"actions": [{"type": "key", "id": "k", "actions": strokes}]}));
    }

    /// Saves the page, light and dark, wide and narrow, in the folder `GPUHOST_TEST_SCREENSHOTS`.
    pub fn screenshots(&self, name: &str) {
        let Some(folder) = std::env::var_os("GPUHOST_TEST_SCREENSHOTS") else { return };
        for (width, scheme) in [(320, "dark"), (320, "light"), (1000, "dark"), (1000, "light")] {
            let size =
                json!({"width": width, "height": 1600, "deviceScaleFactor": 1, "mobile": false});
            self.devtools("Emulation.setDeviceMetricsOverride", size);
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.devtools("Emulation.setEmulatedMedia", features);
            let shot =
                self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
            let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
            std::fs::write(Path::new(&folder).join(format!("{name}-{width}-{scheme}.png")), png)
                .unwrap();
        }
    }

    /// Script errors, failed requests and breaches of the content security policy.
    pub fn complaints(&self) -> Vec<Value> {
        self.call("/se/log", json!({"type": "browser"})).as_array().unwrap().clone()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = json!({"script": "return document.body.innerText", "args": []});
            let asked = self.agent.post(format!("{}/execute/sync", self.session));
            let text = asked.send(text.to_string()).and_then(|it| it.into_body().read_to_string());
            eprintln!("The page showed: {text:?}");
        }
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
