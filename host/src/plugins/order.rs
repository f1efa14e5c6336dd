//! The order in which plugins start, and whether their dependencies let them.

use std::collections::HashMap;

use gpuhost_plugin_api::{Error, ErrorKind, Manifest};
use semver::Version;

use crate::text::{NAME_LIMIT, clean};

/// The order in which to start plugins, as indices into `manifests`. Each plugin comes after those
/// that it depends on. If it is part of a circle of dependencies, it comes with that error.
pub fn start_order(manifests: &[&Manifest]) -> Vec<(usize, Option<Error>)> {
    let index_by_id = manifests
        .iter()
        .enumerate()
        .map(|(index, manifest)| (manifest.id.as_str(), index))
        .collect();
    let mut walk = Walk {
        manifests,
        index_by_id,
        path: Vec::new(),
        marks: vec![Mark::New; manifests.len()],
        circles: HashMap::new(),
        order: Vec::new(),
    };
    for index in 0..manifests.len() {
        walk.visit(index);
    }

    debug_assert_eq!(walk.order.len(), manifests.len());
    walk.order.into_iter().map(|index| (index, walk.circles.remove(&index))).collect()
}

/// How far the walk has got with one plugin.
#[derive(Clone, Copy)]
enum Mark {
    New,
    /// Its dependencies are being visited. It is at this position in [`Walk::path`].
    OnPathAt(usize),
    /// It is in [`Walk::order`].
    Placed,
}

/// A depth-first walk along dependencies. Plugins are known by their indices into `manifests`.
struct Walk<'a> {
    manifests: &'a [&'a Manifest],
    index_by_id: HashMap<&'a str, usize>,
    /// The plugins that are being visited. Each depends on the next.
    path: Vec<usize>,
    marks: Vec<Mark>,
    /// The error for each plugin that was found to be in a circle.
    circles: HashMap<usize, Error>,
    order: Vec<usize>,
}

impl Walk<'_> {
    /// Puts a plugin's dependencies into the order, and then the plugin itself.
    fn visit(&mut self, index: usize) {
        match self.marks[index] {
            Mark::Placed => {}
            // Its own dependencies have led back to it.
            Mark::OnPathAt(position) => self.note_circle(position),
            Mark::New => {
                self.marks[index] = Mark::OnPathAt(self.path.len());
                self.path.push(index);
                for dependency in &self.manifests[index].dependencies {
                    // A missing dependency is reported by `unmet_dependency`.
                    if let Some(&needed) = self.index_by_id.get(dependency.id.as_str()) {
                        self.visit(needed);
                    }
                }
                self.path.pop();
                self.marks[index] = Mark::Placed;
                self.order.push(index);
            }
        }
    }

    /// Gives an error to each plugin of a circle. The circle is the part of the path from position
    /// `start` on: the last plugin on the path depends on the one at `start`.
    fn note_circle(&mut self, start: usize) {
        let members = &self.path[start..];
        let mut ids: Vec<_> =
            members.iter().map(|&member| self.manifests[member].id.as_str()).collect();
        // Close the circle, as in "a needs b needs a".
        ids.push(ids[0]);

        let message = format!("its dependencies form a circle: {}", ids.join(" needs "));
        let error = Error::new(ErrorKind::Plugin, message)
            .with_advice("Report this to the plugins' authors.");
        for &member in members {
            self.circles.insert(member, error.clone());
        }
    }
}

/// What matters of a plugin to those that depend on it.
pub struct Installed<'a> {
    pub version: &'a str,
    pub is_running: bool,
}

/// The first dependency that keeps `manifest` from starting, as an error. `find` looks a plugin up
/// by its id.
pub fn unmet_dependency<'a>(
    manifest: &Manifest,
    find: impl Fn(&str) -> Option<Installed<'a>>,
) -> Option<Error> {
    for dependency in &manifest.dependencies {
        let wanted = &dependency.min_version;
        let (problem, verb) = match find(&dependency.id) {
            None => ("is not installed".into(), "Install"),
            Some(found) if is_older(found.version, wanted) => {
                (format!("is at {}", found.version), "Update")
            }
            Some(found) if !found.is_running => ("is not running".into(), "Enable or fix"),
            Some(_) => continue,
        };

        let id = clean(&dependency.id, NAME_LIMIT);
        let message = format!("it needs {id} {wanted} or later, which {problem}");
        let advice = format!("{verb} the plugin {id}.");
        return Some(Error::new(ErrorKind::Plugin, message).with_advice(advice));
    }
    None
}

/// Whether `version` is older than `than`. One that does not parse is older than any that does.
fn is_older(version: &str, than: &str) -> bool {
    Version::parse(version).ok() < Version::parse(than).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A plugin whose id is a number, and that depends on other such plugins.
    fn numbered_manifest(id: usize, needs: &[usize]) -> Manifest {
        let mut manifest = Manifest::new(&id.to_string(), "1.0.0");
        for needed in needs {
            manifest = manifest.depends_on(&needed.to_string(), "1.0.0");
        }
        manifest
    }

    proptest! {
        #[test]
        fn a_plugin_comes_after_its_dependencies_or_is_in_a_circle(
            needs in prop::collection::vec(prop::collection::vec(0..8usize, 0..3), 6),
        ) {
            let manifests: Vec<_> =
                needs.iter().enumerate().map(|(id, needs)| numbered_manifest(id, needs)).collect();
            let order = start_order(&manifests.iter().collect::<Vec<_>>());
            prop_assert_eq!(order.len(), needs.len());

            for (position, (index, circle)) in order.iter().enumerate() {
                let is_missing_or_earlier = |&needed: &usize| {
                    let mut earlier = order[..position].iter().map(|(index, _)| *index);
                    needed >= needs.len() || earlier.any(|index| index == needed)
                };
                prop_assert!(circle.is_some() || needs[*index].iter().all(is_missing_or_earlier));
            }
        }
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        let manifest = Manifest::new("a", "1.0.0").depends_on("b", "1.9.0");
        let running = |version| Some(Installed { version, is_running: true });
        assert_eq!(unmet_dependency(&manifest, |_| running("1.10.0")), None);
        let error = unmet_dependency(&manifest, |_| running("1.8.12")).unwrap();
        assert_eq!(error.message(), "it needs b 1.9.0 or later, which is at 1.8.12");
    }
}
