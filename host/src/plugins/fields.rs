//! Checking the text of a setting or an argument against the field that declares it.

use std::collections::BTreeMap;

use gpuhost_plugin_api::{Error, ErrorKind, Field, FieldKind, Result};
use gpuhost_settings::{PluginSettings, PluginValue};

/// The text that a plugin reads for each setting that it declares: the user's value, or else the
/// default. A setting with neither is left out.
///
/// Fails if a value does not suit its field.
pub fn setting_values(
    fields: &[Field],
    settings: &PluginSettings,
) -> Result<BTreeMap<String, String>> {
    let mut values = BTreeMap::new();
    for field in fields {
        let Some(text) = settings.values.get(&field.name).or(field.default.as_ref()) else {
            continue;
        };
        let (_, spelling) = field_value(field, text).map_err(|error| {
            Error::new(ErrorKind::Settings, error.message())
                .with_advice("Correct it in the plugin's table in the settings.")
        })?;
        values.insert(field.name.clone(), spelling);
    }
    Ok(values)
}

/// Checks `text` against a field. Returns the typed value, and the text in its standard spelling: a
/// choice as the field declares it, and a switch or a number trimmed and in lower case.
pub fn field_value(field: &Field, text: &str) -> Result<(PluginValue, String)> {
    let word = text.trim().to_lowercase();
    let must_be =
        |wanted: &str| Error::invalid(format!("`{}` must be {wanted}, not {text:?}", field.name));

    if !field.choices.is_empty() {
        return match field.choices.iter().find(|choice| choice.to_lowercase() == word) {
            Some(choice) => Ok((PluginValue::Text(choice.clone()), choice.clone())),
            None => Err(must_be(&format!("one of {}", field.choices.join(", ")))),
        };
    }

    match field.kind {
        FieldKind::Switch => match word.parse() {
            Ok(switch) => Ok((PluginValue::Switch(switch), word)),
            Err(_) => Err(must_be("true or false")),
        },
        FieldKind::Integer => match word.parse() {
            Ok(integer) => Ok((PluginValue::Integer(integer), word)),
            Err(_) => Err(must_be("a whole number")),
        },
        FieldKind::Number => match word.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok((PluginValue::Number(number), word)),
            _ => Err(must_be("a number")),
        },
        _ => Ok((PluginValue::Text(text.into()), text.into())),
    }
}
