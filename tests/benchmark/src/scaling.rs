//! How starting and leasing grow from 10 to 100 plugins, devices and waiters.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gpuhost_simulated_driver::{Device, Scenario, built_library};

use crate::report::time;
use crate::{Bench, Result, beside_this_program, check};

pub fn measure(bench: &mut Bench) -> Result {
    for count in [10, 100] {
        let home = tempfile::tempdir()?;
        let at_home = |program: PathBuf| {
            let mut command = Command::new(program);
            command
                .env("GPUHOST_HOME", home.path())
                .env("OCL_ICD_VENDORS", home.path())
                .env_remove("OCL_ICD_FILENAMES");
            command
        };
        let gpuhost = |word: &str, row: &str| {
            let mut command = at_home(beside_this_program("gpuhost")?);
            command.arg(word);
            let mut run = || {
                check(
                    String::from_utf8(command.output()?.stdout)?
                        .lines()
                        .filter(|line| line.contains(row))
                        .count()
                        >= count,
                    word,
                )
            };
            run()?;
            (0..20).map(|_| time(&mut run)).collect::<Result<Vec<_>>>()
        };
        let devices =
            (0..count).map(|number| Device::gpu("Simulated").uuid([number as u8 + 1; 16]));
        Scenario::with_devices(devices).install(&built_library()?, home.path(), "many")?;
        bench.report.times(
            &format!("start with {count} devices"),
            [Vec::new(), gpuhost("devices", "ready")?],
        );

        let mut child = at_home(std::env::current_exe()?);
        child.args(["--child", "leaser"]);
        bench.report.times(
            &format!("take and release a lease among {count} devices"),
            [Vec::new(), serde_json::from_slice(&child.output()?.stdout)?],
        );

        let mut library = fs::read(beside_this_program("examples/libnumbered_plugin.so")?)?;
        let digits = library
            .windows(12)
            .position(|bytes| bytes == b"numbered-000")
            .ok_or("the plugin has no id")?
            + 9;
        fs::create_dir(home.path().join("plugins"))?;
        for number in 0..count {
            library[digits..digits + 3].copy_from_slice(format!("{number:03}").as_bytes());
            fs::write(home.path().join(format!("plugins/{number}.so")), &library)?;
        }
        bench.report.times(
            &format!("start with {count} plugins"),
            [Vec::new(), gpuhost("plugins", "running")?],
        );
        crate::leases::hand_over(bench, count)?;
    }
    Ok(())
}
