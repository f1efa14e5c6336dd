//! Loads the plugin into a real host.
use gpuhost_plugin_test::{JobRun, TestHost};

#[test]
fn the_best_device_and_software_agree() {
    for settings in ["", "device = 'software'"] {
        let host = TestHost::with_settings("squares", settings).unwrap();
        let outcome = host.run_job(JobRun::new("squares").argument("count", "4")).unwrap();
        assert_eq!(outcome.report.summary, "[0, 1, 4, 9]");
    }
}
