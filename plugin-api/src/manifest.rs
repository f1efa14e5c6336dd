//! What a plugin says about itself before it is started.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A plugin's identity, needs, jobs and settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Manifest {
    /// Up to 64 lower-case letters, digits, `_` and `-`. The first plugin found with an id wins.
    pub id: String,
    /// The name that people see.
    pub name: String,
    /// A semantic version, such as `1.2.0`.
    pub version: String,
    /// One sentence on what it does.
    pub description: String,
    /// The plugins that must start first.
    pub dependencies: Vec<Dependency>,
    /// The jobs that [`Plugin::run_job`](crate::Plugin::run_job) runs.
    pub jobs: Vec<Job>,
    /// The keys that it reads from its table in the settings.
    pub settings: Vec<Field>,
}

crate::__record!("record"; Manifest);

impl Manifest {
    /// A manifest whose name is its id.
    pub fn new(id: &str, version: &str) -> Self {
        Manifest { id: id.into(), name: id.into(), version: version.into(), ..Self::default() }
    }

    /// Sets the name and the sentence that people see.
    #[must_use]
    pub fn described(self, name: &str, description: &str) -> Self {
        Manifest { name: name.into(), description: description.into(), ..self }
    }

    /// Requires another plugin, at `min_version` or later.
    #[must_use]
    pub fn depends_on(mut self, id: &str, min_version: &str) -> Self {
        self.dependencies.push(Dependency { id: id.into(), min_version: min_version.into() });
        self
    }

    /// Adds a job.
    #[must_use]
    pub fn job(mut self, job: Job) -> Self {
        self.jobs.push(job);
        self
    }

    /// Adds a setting.
    #[must_use]
    pub fn setting(mut self, field: Field) -> Self {
        self.settings.push(field);
        self
    }
}

/// A plugin that another needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Dependency {
    /// Its id.
    pub id: String,
    /// The oldest version that will do.
    pub min_version: String,
}

/// Work that a plugin offers by name. It becomes a subcommand of `gpuhost`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Job {
    /// Its name, spelt like a plugin's id.
    pub name: String,
    /// One line on what it does.
    pub about: String,
    /// Its arguments. Each becomes a flag.
    pub arguments: Vec<Field>,
    /// Quick runs with which the settings page compares devices.
    pub samples: Vec<Sample>,
}

impl Job {
    /// A job without arguments.
    pub fn new(name: &str, about: &str) -> Self {
        Job { name: name.into(), about: about.into(), ..Self::default() }
    }

    /// Adds an argument.
    #[must_use]
    pub fn argument(mut self, field: Field) -> Self {
        self.arguments.push(field);
        self
    }

    /// Adds a sample run.
    #[must_use]
    pub fn sample(mut self, label: &str, arguments: &[(&str, &str)]) -> Self {
        self.samples.push(Sample::new(label, arguments));
        self
    }

    /// Adds a sample run that only a device with double precision can make.
    #[must_use]
    pub fn fp64_sample(mut self, label: &str, arguments: &[(&str, &str)]) -> Self {
        self.samples.push(Sample { needs_fp64: true, ..Sample::new(label, arguments) });
        self
    }
}

/// A preset of a job's arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Sample {
    /// The name that people see.
    pub label: String,
    /// The arguments that differ from their defaults.
    pub arguments: BTreeMap<String, String>,
    /// Whether a device needs double precision for it.
    pub needs_fp64: bool,
}

impl Sample {
    fn new(label: &str, arguments: &[(&str, &str)]) -> Self {
        let arguments = arguments.iter().map(|&(name, value)| (name.into(), value.into()));
        Sample { label: label.into(), arguments: arguments.collect(), needs_fp64: false }
    }
}

/// An argument of a job, or a setting of a plugin. Values reach the plugin as text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Field {
    /// The flag's or key's name, spelt like a plugin's id.
    pub name: String,
    /// What it takes.
    pub kind: FieldKind,
    /// One line on what it means.
    pub help: String,
    /// The value when none is given.
    pub default: Option<String>,
    /// How its value is shown in help, such as `WxH`.
    pub placeholder: Option<String>,
    /// The letter of its short flag.
    pub short: Option<char>,
    /// The only values allowed, if there are any.
    pub choices: Vec<String>,
    /// Whether its value names a [platform](crate::DeviceInfo::platform). A settings page then
    /// offers the platforms that it has seen.
    pub names_platform: bool,
}

/// What a [`Field`] takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FieldKind {
    /// `true` or `false`; as a flag it is true, unless written `--name=false`.
    Switch,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// Any text.
    #[default]
    #[serde(other)]
    Text,
}

impl Field {
    /// A field without a default.
    pub fn new(name: &str, kind: FieldKind, help: &str) -> Self {
        Field { name: name.into(), kind, help: help.into(), ..Self::default() }
    }

    /// Sets the value that applies when none is given.
    #[must_use]
    pub fn default_value(self, value: &str) -> Self {
        Field { default: Some(value.into()), ..self }
    }

    /// Sets how its value is shown in help.
    #[must_use]
    pub fn placeholder(self, text: &str) -> Self {
        Field { placeholder: Some(text.into()), ..self }
    }

    /// Gives it a short flag.
    #[must_use]
    pub fn short(self, letter: char) -> Self {
        Field { short: Some(letter), ..self }
    }

    /// Says that its value is the name of a platform.
    #[must_use]
    pub fn platform(self) -> Self {
        Field { names_platform: true, ..self }
    }

    /// Allows these values only.
    #[must_use]
    pub fn choices(self, choices: &[&str]) -> Self {
        Field { choices: choices.iter().map(|&choice| choice.into()).collect(), ..self }
    }
}
