//! The parts of a message or a remedy as data, so that an application can translate them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The key of a text that has none of its own, such as a device's name or a driver's words.
const VERBATIM: &str = "verbatim";

/// One part of what a person is told: a stable key, the values that go into it, and its English.
///
/// Show your own translation of a key that you know, and `text` for any other. The keys are listed
/// in the manual. A key keeps its meaning and its values in every later release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Phrase {
    /// Such as `driver.hung`, or `verbatim` for a text to show as it is.
    pub key: String,
    /// The values that go into it, by name. A value called `detail` is technical English, which a
    /// translation may leave out.
    pub values: BTreeMap<String, String>,
    /// The phrase in English, with its values.
    pub text: String,
}

impl Phrase {
    /// What [`phrase!`](crate::phrase!) calls, with the English `text` already filled in.
    #[doc(hidden)]
    pub fn new<const N: usize>(key: &str, text: String, values: [(&str, String); N]) -> Self {
        let values = values.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Phrase { key: key.into(), values, text }
    }

    /// Returns the phrases that make up `text`, which are usually a copy of `phrases`.
    ///
    /// A text that was given as a plain string has none. It then becomes a single phrase that is
    /// shown untranslated, so that an application can always show the phrases alone.
    pub(crate) fn or_verbatim(phrases: &[Phrase], text: &str) -> Vec<Phrase> {
        if phrases.is_empty() && !text.is_empty() {
            return vec![Phrase::verbatim(text)];
        }
        phrases.to_vec()
    }

    /// A phrase that is shown as it is, in every language.
    pub(crate) fn verbatim(text: &str) -> Self {
        Phrase::new(VERBATIM, text.into(), [])
    }
}

/// Makes a [`Phrase`] of a key, an English template, and a value for each name in the template.
///
/// ```
/// # use gpuhost_plugin_api::phrase;
/// let folder = "/var/cache/acme";
/// let phrase = phrase!("acme.full", "{folder} is {part}% full", folder, part = 98);
/// assert_eq!(phrase.text, "/var/cache/acme is 98% full");
/// assert_eq!(phrase.values["part"], "98");
/// ```
#[macro_export]
macro_rules! phrase {
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
    ($key:literal, $template:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        $(let $name = $crate::phrase!(@value $name $($value)?).to_string();)*
        // `concat!` keeps `format!` from capturing a variable that is not among the values.
        let text = ::std::format!(::std::concat!($template) $(, $name = $name)*);
        $crate::Phrase::new($key, text, [$((::std::stringify!($name), $name)),*])
    }};
}
