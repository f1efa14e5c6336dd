//! Reading and changing real files.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::time::Duration;

use gpuhost_settings::{Candidate, Change, Choice, PluginValue, SettingsError, Store};
use proptest::prelude::*;
use tempfile::TempDir;

fn store(machine: &str, user: &str, variables: &[(&str, &str)]) -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store {
        machine_file: folder.path().join("machine.toml"),
        user_file: folder.path().join("settings.toml"),
        in_memory: None,
        variables: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
    };
    fs::write(&store.machine_file, machine).unwrap();
    fs::write(&store.user_file, user).unwrap();
    (folder, store)
}

fn toggle(id: &str, enabled: bool) -> Change {
    Change::Device { id: id.into(), name: "A card".into(), enabled }
}

#[test]
fn later_layers_win_while_rules_add_up_and_devices_merge() {
    let machine = "device = 'a'\nhang_timeout = '5m'\nverify_timeout = '1s'\n\
        [[devices]]\nid = 'a'\nslots = 2\nenabled = false\n[[deny]]\nvendor = 'x'\n\
        [plugins.p]\none = 1\ntwo = 2";
    let user = "device = 'b'\nverify_timeout = '2s'\n[[devices]]\nid = 'A'\nenabled = true\n\
        [[deny]]\nname = 'y'\n[plugins.p]\ntwo = 'user'";
    let variables = [("GPUHOST__VERIFY_TIMEOUT", "3s"), ("GPUHOST__PLUGINS__P__ENABLED", "off")];
    let loaded = store(machine, user, &variables).1.load();
    let settings = loaded.settings;
    assert_eq!(settings.device, Choice::Device("b".into()));
    assert_eq!((settings.hang_timeout.as_secs(), settings.verify_timeout.as_secs()), (300, 3));
    assert_eq!(
        settings.devices.iter().map(|d| (d.slots, d.enabled)).collect::<Vec<_>>(),
        [(2, true)]
    );
    assert_eq!(settings.deny.len(), 2);
    let plugin = settings.plugin("p");
    assert_eq!(
        (plugin.enabled, &*plugin.values["one"], &*plugin.values["two"]),
        (false, "1", "user")
    );
    assert_eq!(loaded.fixed["plugins.p.enabled"], "GPUHOST__PLUGINS__P__ENABLED");
}

#[test]
fn the_software_variable_beats_every_layer() {
    let loaded = store("", "", &[("GPUHOST_SOFTWARE", "1"), ("GPUHOST__ENABLED", "true")]).1.load();
    assert!(!loaded.settings.enabled);
    assert_eq!(loaded.fixed["enabled"], "GPUHOST_SOFTWARE");
    assert!(store("", "", &[("GPUHOST_SOFTWARE", "0")]).1.load().settings.enabled);
}

#[test]
fn letter_case_crlf_and_a_bom_make_no_difference_and_are_kept() {
    let (_folder, odd) =
        store("", "\u{feff}device = \"Software\"\r\nhang_timeout = \"Never\"\r\n", &[]);
    assert_eq!(odd.load(), store("", "device = 'software'\nhang_timeout = 'never'", &[]).1.load());
    assert!(odd.load().settings.hang_timeout > Duration::from_secs(1 << 40));
    odd.change(&[Change::Choose(Choice::Auto)]).unwrap();
    let text = fs::read_to_string(&odd.user_file).unwrap();
    assert_eq!(text, "\u{feff}device = \"auto\"\r\nhang_timeout = \"Never\"\r\n");
}

#[test]
fn a_misspelt_or_misplaced_key_is_named_with_what_was_meant() {
    let user = "\nhang_timout = '1s'\n[[devices]]\nid = 'a'\ndevice = 'software'";
    let warnings = store("", user, &[("GPUHOST__DEVISE", "a")]).1.load().warnings;
    assert!(warnings[0].message.contains("line 2: `hang_timout`"), "{warnings:?}");
    assert_eq!(warnings[0].advice, "Did you mean `hang_timeout`?");
    assert!(warnings[1].advice.contains("top of the file"));
    assert_eq!(warnings[2].advice, "Did you mean GPUHOST__DEVICE?");
}

#[test]
fn a_file_that_cannot_be_understood_means_software_and_is_never_overwritten() {
    let huge = "#".repeat(2 << 20);
    for (text, cause) in [
        ("version = 1\nenabled = tru", "line 2"),
        ("enabled = 'maybe'", "line 1: `enabled` must be true or false"),
        ("hang_timeout = 30", "such as \"30s\""),
        ("[[devices]]\nid = 'a'\nslots = 2.7", "line 3: `slots` must be a whole number"),
        ("[[devices]]\nname = 'a'", "has no `id`"),
        ("[deny]\nname = 'a'", "double brackets"),
        ("[[deny]]\nname = '('", "line 2: `name` is not a regular expression"),
        (&huge, "limit of 1 MiB"),
    ] {
        let (_folder, store) = store("", text, &[]);
        let loaded = store.load();
        assert!(!loaded.settings.enabled);
        let message = loaded.error.unwrap().to_string();
        assert!(message.contains(cause) && message.contains("settings.toml"), "{message}");
        assert!(store.change(&[Change::Enabled(true)]).is_err());
        assert_eq!(fs::read_to_string(&store.user_file).unwrap(), text);
    }
}

#[test]
fn a_file_from_a_newer_version_is_read_and_never_rewritten() {
    let text = "version = 2\ndevice = 'software'\nnovelty = true";
    let (_folder, store) = store("", text, &[]);
    assert_eq!(store.load().settings.device, Choice::Software);
    assert!(matches!(
        store.change(&[toggle("a", false)]),
        Err(SettingsError::Newer { version: 2, .. })
    ));
    assert_eq!(fs::read_to_string(&store.user_file).unwrap(), text);
}

#[test]
#[cfg(unix)]
fn a_change_keeps_comments_unknown_keys_and_links() {
    let text = "# mine\nenabled = true # why\nfuture = 1\n\n[[devices]]\nid = 'a'\n# hot\nenabled = true # very\n";
    let (folder, mut store) = store("", text, &[]);
    let target = std::mem::replace(&mut store.user_file, folder.path().join("link.toml"));
    std::os::unix::fs::symlink(&target, &store.user_file).unwrap();
    store.change(&[Change::Enabled(false), toggle("a", false)]).unwrap();
    assert_eq!(fs::read_to_string(target).unwrap(), text.replace("true", "false"));
    assert!(store.user_file.is_symlink());
}

#[test]
fn inline_tables_are_changed_in_place() {
    let (_folder, store) = store("", "devices = [{ id = 'a' }]\nplugins = { p = { k = 1 } }", &[]);
    let value = Some(PluginValue::Switch(false));
    let plugin = Change::Plugin { id: "q".into(), key: "enabled".into(), value };
    store.change(&[toggle("a", false), toggle("b", false), plugin]).unwrap();
    let settings = store.load().settings;
    assert_eq!(settings.devices.iter().filter(|device| !device.enabled).count(), 2);
    assert_eq!((settings.plugin("q").enabled, &*settings.plugin("p").values["k"]), (false, "1"));
}

#[test]
fn a_rule_needs_all_of_its_patterns_and_only_a_driver_rule_applies_before_loading() {
    let user = "[[deny]]\nvendor = 'acme'\ndriver_version = '^22\\.'\n[[deny]]\ndriver = '^mesa$'";
    let rules = store("", user, &[]).1.load().settings.deny;
    let device =
        |version| Candidate { driver: ["a", "a.so"], device: Some(["P", "ACME", "N", version]) };
    assert!(rules[0].matches(device("22.1")));
    assert!(!rules[0].matches(device("122.1")));
    let unloaded = Candidate { driver: ["mesa", "libMesa.so"], device: None };
    assert!(!rules[0].matches(unloaded) && rules[1].matches(unloaded));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn any_name_survives_saving_and_the_last_toggle_wins(
        toggles in prop::collection::vec((0..3u8, any::<String>(), any::<bool>()), 1..6),
    ) {
        let (_folder, store) = store("", "# only a comment\r\n", &[]);
        for (id, name, enabled) in toggles {
            let (id, before) = (id.to_string(), store.load().settings);
            store.change(&[Change::Device { id: id.clone(), name: name.clone(), enabled }]).unwrap();
            let after = store.load().settings.device(&id).cloned().unwrap();
            prop_assert_eq!(after.enabled, enabled);
            prop_assert_eq!(after.name, before.device(&id).map_or(name, |known| known.name.clone()));
        }
    }
}

#[test]
fn a_windows_path_pasted_into_a_rule_denies_that_driver() {
    for path in [
        r"C:\Program Files (x86)\Intel\OpenCL\igdrcl64.dll",
        r"\\server\gpu\ocl.dll",
        r"FileRepository\u01\amdocl.dll",
    ] {
        let loaded = store("", &format!("[[deny]]\ndriver = '{path}'"), &[]).1.load();
        let denies = |library: &str| {
            loaded.settings.deny[0].matches(Candidate { driver: ["x", library], device: None })
        };
        assert!(denies(&path.to_uppercase()) && !denies(r"C:\Windows\other.dll"), "{path}");
    }
    let loaded = store("", "[[deny]]\ndriver = \"C:\\Windows\\acme.dll\"", &[]).1.load();
    assert!(loaded.error.unwrap().to_string().contains("between single quotes"));
}
