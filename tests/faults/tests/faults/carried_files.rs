//! Where the worker and the carried plugins run from, when that cannot be memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuhost_harness::{Machine, Ran, built};

use crate::stage::{gpu, machine_with};

/// `gpuhost devices` from this file, where no program can run from memory.
fn devices(machine: &Machine, program: &Path) -> Command {
    let mut command = machine.command(if cfg!(windows) { program } else { "unshare".as_ref() });
    if cfg!(unix) {
        command
            .args(["-rm", "sh", "-c", "mount -t tmpfs none /proc && exec \"$0\" \"$@\""])
            .arg(program);
    }
    command.arg("devices");
    command
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path()).collect()
}

#[test]
fn racing_processes_unpack_them_once_under_any_name_and_an_altered_one_is_never_run() {
    let (mut machine, _) = machine_with(&gpu("Alpha"));
    machine.set("GPUHOST_HOME", machine.path("Zoë's 写真 home"));
    let list =
        || Ran::of(&mut devices(&machine, &built("gpuhost"))).exits(0).says("Alpha").says("ready");
    std::thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(list))));

    let unpacked = files_in(machine.path("Zoë's 写真 home/cache/programs"));
    let contents = || unpacked.iter().map(|it| fs::read(it).unwrap()).collect::<Vec<_>>();
    let before = contents();
    assert_eq!(unpacked.len(), 3, "{unpacked:?}");
    unpacked
        .iter()
        .for_each(|it| gpuhost_system::paths::patiently(|| fs::write(it, "altered")).unwrap());
    fs::remove_dir_all(machine.path("Zoë's 写真 home/cache/verdicts")).unwrap();
    fs::remove_dir_all(machine.path("Zoë's 写真 home/cache/plugins")).unwrap();
    list();
    assert!(contents() == before);
}

#[test]
#[cfg(windows)]
fn copies_beside_the_application_are_used_though_a_signature_has_changed_them() {
    let (machine, _) = machine_with(&gpu("Alpha"));
    let program = machine.write("app/editor.exe", fs::read(built("gpuhost")).unwrap());
    let builder = gpuhost::Host::builder("editor").with_mandelbrot();
    for file in builder.write_carried_files(machine.path("app")).unwrap() {
        fs::write(&file, [fs::read(&file).unwrap(), b"a signature".into()].concat()).unwrap();
    }
    Ran::of(&mut devices(&machine, &program)).exits(0).says("Alpha").says("ready");
    assert_eq!(files_in(machine.path("home/cache/programs")), [""; 0].map(PathBuf::from));
}
