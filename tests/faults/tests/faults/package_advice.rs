//! `doctor` names a package that exists, is not installed yet, and serves the card.

use gpuhost_harness::Machine;
use gpuhost_harness::simulated::Scenario;

use crate::installation::plug_in;
use crate::stage::Listing;

/// A machine with one card, which none of the drivers with these libraries offers.
fn machine(release: &str, vendor: &str, model: &str, libraries: &[&str]) -> Machine {
    let mut machine = Machine::with_pocl();
    machine.unset("OCL_ICD_VENDORS");
    machine.write("etc/os-release", release);
    plug_in(&machine, vendor);
    machine.write("sys/bus/pci/devices/0000:01:00.0/device", model);
    libraries.iter().for_each(|name| drop(machine.add_driver(name, &Scenario::new())));
    machine
}

#[test]
fn the_advice_for_a_card_follows_its_model_the_release_and_what_is_installed() {
    let (debian_12, arch) = ("ID=debian\nVERSION_ID=\"12\"", "ID=arch");
    let (amd, intel, skylake, arc) = ("0x1002", "0x8086", "0x1912", "0x56a0");
    for (release, vendor, model, libraries, said, unsaid) in [
        (arch, intel, skylake, &["igdrcl"][..], "intel-opencl-icd-legacy1", "pacman"),
        (arch, intel, skylake, &[], "intel-opencl-icd-legacy1", "intel-compute-runtime"),
        (debian_12, intel, skylake, &[], "apt install intel-opencl-icd", "legacy1"),
        (arch, intel, arc, &["igdrcl"], "Its driver is installed", "pacman"),
        (arch, intel, "0x0412", &[], "from before Broadwell", "pacman"),
        (debian_12, amd, "0x73bf", &["RusticlOpenCL"], "AMD's own repository", "RUSTICL_ENABLE"),
        (debian_12, amd, "0x73bf", &[], "AMD's own repository", "apt install"),
        (
            arch,
            amd,
            "0x73bf",
            &["RusticlOpenCL"],
            "only with RUSTICL_ENABLE=radeonsi",
            "opencl-mesa",
        ),
    ] {
        let listing = Listing::of(&machine(release, vendor, model, libraries));
        let problem = listing.problems().iter().find(|it| it["source"] == "PCI bus").unwrap();
        let advice = problem["advice"].as_str().unwrap();
        assert!(advice.contains(said) && !advice.contains(unsaid), "{release} {model}: {advice}");
    }
}

#[test]
fn a_mask_does_not_explain_away_a_driver_that_is_missing() {
    for (mask, libraries) in
        [("HIP_VISIBLE_DEVICES", &["amdocl64"][..]), ("ROCR_VISIBLE_DEVICES", &[])]
    {
        let mut machine = machine("ID=arch", "0x1002", "0x73bf", libraries);
        machine.set(mask, "0");
        Listing::of(&machine).has_problem("no_driver", &["no driver offers the AMD GPU"]);
    }
}

#[test]
fn a_missing_uvm_node_is_named_with_the_command_that_makes_it() {
    let machine = machine("ID=arch", "0x10de", "0x2330", &["nvidia-opencl"]);
    machine.write("dev/nvidiactl", "");
    Listing::of(&machine).has_problem("no_device", &["/dev/nvidia-uvm", "nvidia-modprobe -u"]);
    machine.write("dev/nvidia-uvm", "");
    assert!(!Listing::of(&machine).0.to_string().contains("nvidia-modprobe"));
}

#[test]
fn under_wsl_the_gpu_is_seen_and_intels_driver_is_named() {
    let machine = Machine::default();
    machine.write("dev/dxg", "");
    let listing = Listing::of(&machine);
    listing.has_problem("no_driver", &["/dev/dxg", "apt install intel-opencl-icd"]);
    assert!(!listing.0.to_string().contains("No GPU was seen"));
}

#[test]
fn a_card_whose_driver_is_switched_off_is_not_said_to_lack_one() {
    let machine = machine("ID=arch", "0x1002", "0x73bf", &[]);
    machine.add_driver("acme", &gpuhost_harness::simulated::Scenario::with_devices([]));
    let is_blamed = || Listing::of(&machine).problems().iter().any(|it| it["source"] == "PCI bus");
    assert!(is_blamed());
    machine.gpuhost("drivers disable acme").exits(0);
    assert!(!is_blamed());
}
