//! Plugins, their settings and their jobs, as a state shows them.

use std::collections::BTreeMap;
use std::ffi::c_char;

use gpuhost::{Field, FieldKind, Job, PluginStatus, Status};

use crate::boundary::Arena;
use crate::error::gpuhost_error;

/// A plugin's setting, or a job's argument.
#[repr(C)]
pub struct gpuhost_field {
    /// Its name.
    pub name: *const c_char,
    /// `switch`, `integer`, `number` or `text`.
    pub kind: *const c_char,
    /// What it does.
    pub help: *const c_char,
    /// Its default, or NULL.
    pub default_value: *const c_char,
    /// What the user has set, or NULL.
    pub value: *const c_char,
    /// The only values that it takes, unless the list is empty.
    pub choices: *const *const c_char,
    /// Whether it takes the `platform` of a device.
    pub names_platform: bool,
}

/// Arguments with which a job compares devices.
#[repr(C)]
pub struct gpuhost_sample {
    /// What to call it.
    pub label: *const c_char,
    /// Names and values in turn, as `gpuhost_job_run` takes them.
    pub arguments: *const *const c_char,
    /// Whether it needs double precision.
    pub needs_fp64: bool,
}

/// Work that a plugin offers.
#[repr(C)]
pub struct gpuhost_job {
    /// Its name.
    pub name: *const c_char,
    /// What it does.
    pub about: *const c_char,
    /// What it takes.
    pub arguments: *const *const gpuhost_field,
    /// Its samples.
    pub samples: *const *const gpuhost_sample,
}

/// A plugin that the host has found.
#[repr(C)]
pub struct gpuhost_plugin {
    /// Its id.
    pub id: *const c_char,
    /// Its name for people.
    pub name: *const c_char,
    /// Its version.
    pub version: *const c_char,
    /// What it does.
    pub description: *const c_char,
    /// Its file, or NULL if the library carries it.
    pub path: *const c_char,
    /// `running`, `failed`, `disabled` or `shadowed`.
    pub state: *const c_char,
    /// Why it has failed or is shadowed, or NULL.
    pub reason: *const gpuhost_error,
    /// Its settings.
    pub settings: *const *const gpuhost_field,
    /// Its jobs.
    pub jobs: *const *const gpuhost_job,
}

pub(crate) fn plugin(arena: &mut Arena, plugin: &PluginStatus, status: &Status) -> gpuhost_plugin {
    let (manifest, values) = (&plugin.manifest, status.plugin_settings.get(&plugin.manifest.id));
    gpuhost_plugin {
        id: arena.text(&manifest.id),
        name: arena.text(&manifest.name),
        version: arena.text(&manifest.version),
        description: arena.text(&manifest.description),
        path: arena.optional(plugin.path.as_ref().map(|it| it.to_string_lossy())),
        state: arena.text(plugin.state.word()),
        reason: arena.error(plugin.state.reason()),
        settings: arena.list(&manifest.settings, |arena, it| field(arena, it, values)),
        jobs: arena.list(&manifest.jobs, job),
    }
}

fn job(arena: &mut Arena, job: &Job) -> gpuhost_job {
    gpuhost_job {
        name: arena.text(&job.name),
        about: arena.text(&job.about),
        arguments: arena.list(&job.arguments, |arena, it| field(arena, it, None)),
        samples: arena.list(&job.samples, |arena, it| gpuhost_sample {
            label: arena.text(&it.label),
            arguments: arena.texts(it.arguments.iter().flat_map(|(name, value)| [name, value])),
            needs_fp64: it.needs_fp64,
        }),
    }
}

fn field(
    arena: &mut Arena,
    field: &Field,
    values: Option<&BTreeMap<String, String>>,
) -> gpuhost_field {
    gpuhost_field {
        name: arena.text(&field.name),
        kind: arena.text(match field.kind {
            FieldKind::Switch => "switch",
            FieldKind::Integer => "integer",
            FieldKind::Number => "number",
            _ => "text",
        }),
        help: arena.text(&field.help),
        default_value: arena.optional(field.default.as_ref()),
        value: arena.optional(values.and_then(|it| it.get(&field.name))),
        choices: arena.texts(&field.choices),
        names_platform: field.names_platform,
    }
}
