//! Advice as data, for a user interface that offers buttons where a terminal gives commands.

use serde::{Deserialize, Serialize};

/// What to do about an [`Error`](crate::Error).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Remedy {
    /// What a person has to do, in sentences that name none of gpuhost's commands. It may be empty.
    pub text: String,
    /// What gpuhost can do itself, when asked to.
    pub actions: Vec<Action>,
    /// The sentences of `text`, to translate. Join them with a space.
    pub phrases: Vec<crate::Phrase>,
}

/// A step that gpuhost can take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Action {
    /// Which step it is.
    pub kind: ActionKind,
    /// What it acts on, as its kind says. Empty if it needs nothing.
    pub target: String,
}

/// The steps that there are. In JSON each is a stable word, such as `disable_driver`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActionKind {
    /// Verify every driver afresh.
    Rescan,
    /// Switch acceleration on.
    EnableAcceleration,
    /// Let gpuhost choose the device.
    ChooseAutomatically,
    /// Switch on the device with this id.
    EnableDevice,
    /// Switch on the driver with this name.
    EnableDriver,
    /// Switch off the driver with this name.
    DisableDriver,
    /// Switch on the plugin with this id.
    EnablePlugin,
    /// Remove the setting `PLUGIN.KEY`.
    ClearSetting,
    /// Show who holds a device and who waits.
    ShowLeases,
    /// Make a diagnosis.
    Diagnose,
    /// Forget what was learned of named work, which lifts its bars too.
    ForgetTimings,
    /// Switch off the device with this id.
    DisableDevice,
    /// One from a later release, which cannot be offered.
    #[default]
    #[serde(other)]
    Other,
}

impl ActionKind {
    /// This step, acting on `target`.
    pub fn on(self, target: impl ToString) -> Action {
        Action { kind: self, target: target.to_string() }
    }
}

impl From<ActionKind> for Action {
    fn from(kind: ActionKind) -> Self {
        kind.on("")
    }
}

impl Action {
    /// The sentence of advice that tells a person how to take this step, with a command or a
    /// setting. It is empty for a step that this release does not know.
    pub(crate) fn sentence(&self) -> String {
        let target = shell_word(&self.target);
        match self.kind {
            ActionKind::Rescan => "Run `gpuhost rescan` to check again.".into(),
            ActionKind::EnableAcceleration => "Run `gpuhost acceleration on` to use it.".into(),
            ActionKind::ChooseAutomatically => "Choose another with `gpuhost use`.".into(),
            ActionKind::EnableDevice => format!("Run `gpuhost enable {target}` to use it."),
            ActionKind::EnableDriver => format!("Run `gpuhost drivers enable {target}` to use it."),
            ActionKind::DisableDriver => {
                format!("To keep it from being loaded, run `gpuhost drivers disable {target}`.")
            }
            ActionKind::EnablePlugin => format!(
                "To switch it on, set `enabled = true` under [plugins.{target}] in the settings."
            ),
            ActionKind::ClearSetting => {
                format!("Correct or remove `plugins.{target}` in the settings.")
            }
            ActionKind::ShowLeases => "`gpuhost leases` shows who holds and who waits.".into(),
            ActionKind::Diagnose => "Run `gpuhost doctor` for a diagnosis.".into(),
            ActionKind::ForgetTimings => "Run `gpuhost timings forget` to try it again.".into(),
            ActionKind::DisableDevice => {
                format!("To do without it, run `gpuhost disable {target}`.")
            }
            ActionKind::Other => String::new(),
        }
    }
}

/// Puts `--app APPLICATION` into each of gpuhost's commands in `advice`.
///
/// Each application has settings of its own. Without the flag, a pasted command would act on those
/// of the default application, `gpuhost`. A command is recognised by the backtick before it.
pub fn advice_in_application(advice: &str, application: &str) -> String {
    let is_default_application = application == "gpuhost";
    let already_names_one = advice.contains("`gpuhost --app");
    if is_default_application || already_names_one {
        return advice.into();
    }

    // After a space, a name that starts with a hyphen would be taken for a flag.
    let separator = if application.starts_with('-') { '=' } else { ' ' };
    let command = format!("`gpuhost --app{separator}{} ", shell_word(application));
    advice.replace("`gpuhost ", &command)
}

/// Quotes `text` where needed, so that a shell takes it as one word.
///
/// A driver is named after its file, so a name may hold any character.
fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "._-+".contains(c);
    if text.chars().all(is_plain) {
        text.into()
    } else if text.chars().all(|c| is_plain(c) || c == ' ') {
        // Windows' shells take only double quotes, so those are used wherever they are safe.
        format!("\"{text}\"")
    } else {
        // Inside single quotes, a POSIX shell takes every character literally. A quote in the text
        // is written by closing the quotes, escaping it, and opening them again.
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
