//! Plugins, with their settings and jobs, converted to the C structs in a `gpuhost_state`.
//!
//! Each `convert_` function makes one such struct. Its strings and lists go into the *arena*, which
//! owns them until C frees the state.

use std::collections::BTreeMap;
use std::ffi::c_char;

use gpuhost::{Field, FieldKind, Job, PluginStatus, Status};

use crate::arena::Arena;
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
    /// The only values that it accepts. An empty list means that there is no such limit.
    pub choices: *const *const c_char,
    /// Whether its value is the name of an OpenCL platform, as in a device's `platform`.
    pub names_platform: bool,
}

/// A set of arguments with which a job can be run to compare devices.
#[repr(C)]
pub struct gpuhost_sample {
    /// Its name for people.
    pub label: *const c_char,
    /// A list in which each name is followed by its value, as `gpuhost_job_run` takes it.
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
    /// The arguments that it takes.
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
    /// Its file, or NULL if it is built into the library.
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

/// Makes the C struct for a plugin. The plugin's manifest declares its settings, and `status` has
/// the values that the user has given them.
pub(crate) fn convert_plugin(
    arena: &mut Arena,
    plugin: &PluginStatus,
    status: &Status,
) -> gpuhost_plugin {
    let manifest = &plugin.manifest;
    let user_values = status.plugin_settings.get(&manifest.id);
    gpuhost_plugin {
        id: arena.text(&manifest.id),
        name: arena.text(&manifest.name),
        version: arena.text(&manifest.version),
        description: arena.text(&manifest.description),
        path: arena.optional_text(plugin.path.as_ref().map(|path| path.to_string_lossy())),
        state: arena.text(plugin.state.word()),
        reason: arena.error(plugin.state.reason()),
        settings: arena
            .list(&manifest.settings, |arena, setting| convert_field(arena, setting, user_values)),
        jobs: arena.list(&manifest.jobs, convert_job),
    }
}

/// Makes the C struct for a job that a plugin offers. Its *samples* are sets of arguments with
/// which it can be run to compare devices.
fn convert_job(arena: &mut Arena, job: &Job) -> gpuhost_job {
    gpuhost_job {
        name: arena.text(&job.name),
        about: arena.text(&job.about),
        // Unlike a setting, an argument has no value that the user has saved.
        arguments: arena.list(&job.arguments, |arena, field| convert_field(arena, field, None)),
        samples: arena.list(&job.samples, |arena, sample| {
            // In C's list, each name is followed by its value.
            let arguments = sample.arguments.iter().flat_map(|(name, value)| [name, value]);
            gpuhost_sample {
                label: arena.text(&sample.label),
                arguments: arena.text_list(arguments),
                needs_fp64: sample.needs_fp64,
            }
        }),
    }
}

/// Makes the C struct for a plugin's setting or a job's argument. `user_values` holds the plugin's
/// settings that the user has changed, by name.
fn convert_field(
    arena: &mut Arena,
    field: &Field,
    user_values: Option<&BTreeMap<String, String>>,
) -> gpuhost_field {
    let kind = match field.kind {
        FieldKind::Switch => "switch",
        FieldKind::Integer => "integer",
        FieldKind::Number => "number",
        _ => "text",
    };
    let value = user_values.and_then(|values| values.get(&field.name));
    gpuhost_field {
        name: arena.text(&field.name),
        kind: arena.text(kind),
        help: arena.text(&field.help),
        default_value: arena.optional_text(field.default.as_ref()),
        value: arena.optional_text(value),
        choices: arena.text_list(&field.choices),
        names_platform: field.names_platform,
    }
}
