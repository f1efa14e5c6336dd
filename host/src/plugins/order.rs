//! The order in which plugins start, and whether their dependencies let them.

use std::collections::HashMap;

use gpuhost_plugin_api::{Error, ErrorKind, Manifest};
use semver::Version;

/// Indices into `manifests`, each after those it depends on, with an error for each in a circle.
pub fn start_order(manifests: &[&Manifest]) -> Vec<(usize, Option<Error>)> {
    let by_id = manifests
        .iter()
        .enumerate()
        .map(|(index, manifest)| (manifest.id.as_str(), index))
        .collect();
    let mut walk = Walk {
        manifests,
        by_id,
        path: Vec::new(),
        marks: vec![Mark::New; manifests.len()],
        circles: HashMap::new(),
        order: Vec::new(),
    };
    (0..manifests.len()).for_each(|index| walk.visit(index));
    walk.order.into_iter().map(|index| (index, walk.circles.remove(&index))).collect()
}

#[derive(Clone, Copy)]
enum Mark {
    New,
    OnPathAt(usize),
    Placed,
}

struct Walk<'a> {
    manifests: &'a [&'a Manifest],
    by_id: HashMap<&'a str, usize>,
    path: Vec<usize>,
    marks: Vec<Mark>,
    circles: HashMap<usize, Error>,
    order: Vec<usize>,
}

impl Walk<'_> {
    fn visit(&mut self, index: usize) {
        match self.marks[index] {
            Mark::Placed => {}
            Mark::OnPathAt(start) => {
                let ids: Vec<_> = self.path[start..]
                    .iter()
                    .chain([&index])
                    .map(|&it| self.manifests[it].id.as_str())
                    .collect();
                let error = Error::new(
                    ErrorKind::Plugin,
                    format!("its dependencies form a circle: {}", ids.join(" needs ")),
                )
                .with_advice("Report this to the plugins' authors.");
                self.circles
                    .extend(self.path[start..].iter().map(|&member| (member, error.clone())));
            }
            Mark::New => {
                self.marks[index] = Mark::OnPathAt(self.path.len());
                self.path.push(index);
                for dependency in &self.manifests[index].dependencies {
                    if let Some(&needed) = self.by_id.get(dependency.id.as_str()) {
                        self.visit(needed);
                    }
                }
                self.path.pop();
                self.marks[index] = Mark::Placed;
                self.order.push(index);
            }
        }
    }
}

/// Why `manifest` cannot start. `other` gives a plugin's version and whether it runs, if it is installed.
pub fn unmet_dependency<'a>(
    manifest: &Manifest,
    other: impl Fn(&str) -> Option<(&'a str, bool)>,
) -> Option<Error> {
    manifest.dependencies.iter().find_map(|dependency| {
        let (id, wanted) = (crate::text::clean(&dependency.id, 64), &dependency.min_version);
        let (but, advice) = match other(&dependency.id) {
            None => ("is not installed".into(), "Install"),
            Some((found, _)) if Version::parse(found).ok() < Version::parse(wanted).ok() => {
                (format!("is at {found}"), "Update")
            }
            Some((_, false)) => ("is not running".into(), "Enable or fix"),
            Some((_, true)) => return None,
        };
        let message = format!("it needs {id} {wanted} or later, which {but}");
        Some(
            Error::new(ErrorKind::Plugin, message)
                .with_advice(format!("{advice} the plugin {id}.")),
        )
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_plugin_comes_after_its_dependencies_or_is_in_a_circle(
            needs in prop::collection::vec(prop::collection::vec(0..8usize, 0..3), 6),
        ) {
            let manifest = |(id, needs): (usize, &Vec<usize>)| {
                needs.iter().fold(Manifest::new(&id.to_string(), "1.0.0"), |it, other| it.depends_on(&other.to_string(), "1.0.0"))
            };
            let manifests: Vec<_> = needs.iter().enumerate().map(manifest).collect();
            let order = start_order(&manifests.iter().collect::<Vec<_>>());
            prop_assert_eq!(order.len(), needs.len());
            for (place, (index, circle)) in order.iter().enumerate() {
                let is_earlier = |&other: &usize| other >= needs.len() || order[..place].iter().any(|it| it.0 == other);
                prop_assert!(circle.is_some() || needs[*index].iter().all(is_earlier));
            }
        }
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        let manifest = Manifest::new("a", "1.0.0").depends_on("b", "1.9.0");
        assert_eq!(unmet_dependency(&manifest, |_| Some(("1.10.0", true))), None);
        let error = unmet_dependency(&manifest, |_| Some(("1.8.12", true))).unwrap();
        assert_eq!(error.message(), "it needs b 1.9.0 or later, which is at 1.8.12");
    }
}
