//! Sandboxes that see none of the system's packages, and their own ways to a driver.

use gpuhost_plugin_api::{Phrase, phrase};

use super::{Machine, Vendor, variable};

#[derive(Clone, Copy)]
pub enum Sandbox {
    Flatpak,
    Snap,
}

impl Machine {
    /// The sandbox that this process runs in, if any.
    pub fn sandbox(&self) -> Option<Sandbox> {
        if self.path("/.flatpak-info").exists() {
            return Some(Sandbox::Flatpak);
        }
        // Every snap has this variable, but a "classic" snap is not confined. Only a confined one
        // runs on Ubuntu Core's files, so `/etc/os-release` tells the two apart.
        if variable("SNAP_NAME").is_some() && self.os_release().contains("ubuntu-core") {
            return Some(Sandbox::Snap);
        }
        None
    }
}

impl Sandbox {
    /// How to get a driver inside this sandbox. `vendor` is that of the card, if it is known.
    pub fn advice(self, vendor: Option<Vendor>) -> Vec<Phrase> {
        if let Sandbox::Snap = self {
            return vec![phrase!(
                "fix.snap",
                "This application is a Snap, which cannot use the system's OpenCL packages, except \
                 for NVIDIA's driver. Check with `snap connections` that its `opengl` interface is \
                 connected. Any other driver has to come with the snap."
            )];
        }
        let driver = match vendor {
            Some(Vendor::Nvidia) => phrase!(
                "fix.flatpak_nvidia",
                "Run `flatpak update`, which installs the org.freedesktop.Platform.GL.nvidia \
                 extension that matches the system's driver."
            ),
            _ => phrase!(
                "fix.flatpak_driver",
                "It needs a driver from its runtime, such as Mesa's rusticl with \
                 RUSTICL_ENABLE=radeonsi or iris, or one that the application brings."
            ),
        };
        vec![
            phrase!(
                "fix.flatpak",
                "This application is a Flatpak, which cannot use the system's OpenCL packages."
            ),
            driver,
            phrase!("fix.flatpak_permission", "It also needs the permission `--device=dri`."),
        ]
    }
}
