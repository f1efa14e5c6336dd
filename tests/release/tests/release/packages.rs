//! packaging/build.

use gpuhost_harness::{Machine, Ran, built};

use crate::repository;

#[test]
fn the_deb_and_the_tarball_hold_a_command_that_renders_with_its_manual_and_completions() {
    let machine = Machine::with_pocl();
    let mut build = machine.command(repository("packaging/build"));
    Ran::of(build.args(["--quick", "--output", "out dir", "--binary"]).arg(built("gpuhost")))
        .exits(0);
    let unpack = "dpkg-deb -x out*/gpuhost_*.deb deb && dpkg-deb -f out*/gpuhost_*.deb && mkdir tar && tar -xf out*/*.tar.gz -C tar --strip-components 1";
    let control = Ran::of(machine.command("sh").args(["-c", unpack])).exits(0);
    control.says(concat!("Version: ", env!("CARGO_PKG_VERSION"))).says("Depends: libc6 (>= 2.");
    for prefix in ["deb/usr", "tar"].map(|folder| machine.path(folder)) {
        let mut render = machine.command(prefix.join("bin/gpuhost"));
        Ran::of(render.args(["mandelbrot", "--size", "16x16", "--device", "pocl"])).exits(0);
        for file in [
            "man/man1/gpuhost.1.gz",
            "man/man1/gpuhost-mandelbrot.1.gz",
            "bash-completion/completions/gpuhost",
            "fish/vendor_completions.d/gpuhost.fish",
            "doc/gpuhost/copyright",
        ] {
            assert!(prefix.join("share").join(file).metadata().unwrap().len() > 200, "{file}");
        }
    }
    assert!(machine.read("deb/usr/share/zsh/vendor-completions/_gpuhost").contains("mandelbrot"));
    assert!(machine.read("tar/share/zsh/site-functions/_gpuhost").contains("mandelbrot"));

    let this = env!("CARGO_PKG_VERSION");
    for (versions, is_found) in [
        ("1.0".into(), true),
        ("1.0...<2".into(), true),
        (format!("1.0...{this}"), true),
        (format!("1.0...<{this}"), false),
        ("0.1...1.0".into(), false),
        ("9".into(), false),
    ] {
        let project = format!(
            "cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\nfind_package(gpuhost {versions} REQUIRED)"
        );
        machine.write("project/CMakeLists.txt", project);
        let mut cmake = machine.command("cmake");
        cmake
            .args(["-S", "project", "-B", "project/build"])
            .env("CMAKE_PREFIX_PATH", machine.path("tar"));
        assert_eq!(Ran::of(&mut cmake).code == Some(0), is_found, "{versions}");
    }
}
