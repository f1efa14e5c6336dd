//! On a system that is neither Linux nor Windows. `tests/as-a-dependency` has this one behave as such.

#![allow(clippy::unwrap_used)]

use gpuhost::{ErrorKind, Host, Request, Scope, Wait};

#[test]
#[ignore = "needs the feature gpuhost-system/other-system"]
fn all_work_runs_in_software_with_the_reason_and_settings_and_resources_still_work() {
    let home = tempfile::tempdir().unwrap();
    let host = Host::builder("portable").home(home.path()).start().unwrap();
    let done = host.run(Request::any().work("blur", 1), |_| Ok("device"), || "software").unwrap();
    assert_eq!(done.value, "software");
    assert!(done.fell_back.unwrap().message().contains("only on Linux and Windows"));
    assert_eq!(host.lease(Request::any()).unwrap_err().kind(), ErrorKind::NoDevice);
    assert!(host.devices().iter().all(|device| device.id.is_software()));

    host.register_resource("scanner", 1, Scope::Host).unwrap();
    let permit = host.take("scanner", 1, Wait::Never).unwrap();
    assert_eq!(host.take("scanner", 1, Wait::Never).unwrap_err().kind(), ErrorKind::Busy);
    std::thread::scope(|scope| {
        scope.spawn(|| host.take("scanner", 1, Wait::Forever).unwrap());
        drop(permit);
    });

    host.set_acceleration(false).unwrap();
    assert!(!Host::builder("portable").home(home.path()).start().unwrap().status().acceleration);
}
