//! Checking the text of a setting or an argument against the field that declares it.

use std::collections::BTreeMap;

use gpuhost_plugin_api::{Error, ErrorKind, Field, FieldKind, Result};
use gpuhost_settings::{PluginSettings, PluginValue};

/// What a plugin reads for each setting that it declares.
pub fn setting_values(
    fields: &[Field],
    settings: &PluginSettings,
) -> Result<BTreeMap<String, String>> {
    let value = |field: &Field| {
        let text = settings.values.get(&field.name).or(field.default.as_ref())?;
        let wrong = |error: Error| {
            Error::new(ErrorKind::Settings, error.message())
                .with_advice("Correct it in the plugin's table in the settings.")
        };
        Some(field_value(field, text).map(|(_, text)| (field.name.clone(), text)).map_err(wrong))
    };
    fields.iter().filter_map(value).collect()
}

/// A field's value, typed and in its usual spelling.
pub fn field_value(field: &Field, text: &str) -> Result<(PluginValue, String)> {
    let word = text.trim().to_lowercase();
    let (value, wanted) = match field.kind {
        _ if !field.choices.is_empty() => {
            let choice = field.choices.iter().find(|choice| choice.to_lowercase() == word);
            (choice.cloned().map(PluginValue::Text), format!("one of {}", field.choices.join(", ")))
        }
        FieldKind::Switch => (word.parse().ok().map(PluginValue::Switch), "true or false".into()),
        FieldKind::Integer => {
            (word.parse().ok().map(PluginValue::Integer), "a whole number".into())
        }
        FieldKind::Number => (
            word.parse().ok().filter(|it: &f64| it.is_finite()).map(PluginValue::Number),
            "a number".into(),
        ),
        _ => (Some(PluginValue::Text(text.into())), String::new()),
    };
    match value
        .ok_or_else(|| Error::invalid(format!("`{}` must be {wanted}, not {text:?}", field.name)))?
    {
        PluginValue::Text(text) => Ok((PluginValue::Text(text.clone()), text)),
        value => Ok((value, word)),
    }
}
