//! Edits to the user's file that leave the rest of it as it was.

use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value};

use crate::Choice;
use crate::deny::{DEVICE_KEYS, SWITCHED_OFF};

/// One edit.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Change {
    /// Sets `enabled`.
    Enabled(bool),
    /// Sets `learn_timings`.
    LearnTimings(bool),
    /// Sets `device`.
    Choose(Choice),
    /// Adds the device `id`, called `name` and enabled, unless the file has it.
    Record { id: String, name: String },
    /// Sets whether the device `id` is `enabled`, and adds it as `name` if the file lacks it.
    Device { id: String, name: String, enabled: bool },
    /// Adds a rule that keeps the driver with this `name` or `library` from being loaded.
    DenyDriver { name: String, library: String },
    /// Removes the rules that consist of this `driver` pattern alone.
    RemoveDriverRule { pattern: String },
    /// Sets `key` to `value` in the table of the plugin `id`, or removes it.
    Plugin { id: String, key: String, value: Option<PluginValue> },
}

/// A value in a plugin's table.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum PluginValue {
    Switch(bool),
    Integer(i64),
    Number(f64),
    Text(String),
}

impl Change {
    /// The dotted key that this change sets, if an environment variable could override that key.
    pub fn key(&self) -> Option<String> {
        match self {
            Change::Enabled(_) => Some("enabled".into()),
            Change::LearnTimings(_) => Some("learn_timings".into()),
            Change::Choose(_) => Some("device".into()),
            Change::Plugin { id, key, .. } => Some(format!("plugins.{id}.{key}")),
            _ => None,
        }
    }

    /// Edits a document. The caller has read it as a [`Layer`](crate::layer::Layer), so its tables
    /// and lists have the expected shapes.
    pub(crate) fn apply(&self, document: &mut DocumentMut) {
        match self {
            Change::Enabled(enabled) => set(document.as_table_mut(), "enabled", (*enabled).into()),
            Change::LearnTimings(on) => set(document.as_table_mut(), "learn_timings", (*on).into()),
            Change::Choose(choice) => {
                set(document.as_table_mut(), "device", choice.as_str().into())
            }
            Change::Record { id, name } => add_device_if_missing(document, id, name),
            Change::Device { id, name, enabled } => {
                add_device_if_missing(document, id, name);
                for entry in entries_with_id(list_under(document, "devices"), id) {
                    set(entry, "enabled", (*enabled).into());
                }
            }
            Change::DenyDriver { name, library } => deny_driver(document, name, library),
            Change::RemoveDriverRule { pattern } => remove_driver_rules(document, pattern),
            Change::Plugin { id, key, value } => {
                set_plugin_value(document, id, key, value.as_ref());
            }
        }
    }
}

/// Adds an enabled `[[devices]]` entry, unless the document has one with this `id`.
fn add_device_if_missing(document: &mut DocumentMut, id: &str, name: &str) {
    let devices = list_under(document, "devices");
    if entries_with_id(devices, id).is_empty() {
        push(devices, [("id", id.into()), ("name", name.into()), ("enabled", true.into())]);
    }
}

/// Adds a `[[deny]]` rule that matches exactly this name or this library. Its reason marks it as
/// the rule with which the user has switched the driver off.
fn deny_driver(document: &mut DocumentMut, name: &str, library: &str) {
    let alternatives: Vec<_> = [name, library]
        .into_iter()
        .filter(|text| !text.is_empty())
        .map(regex_lite::escape)
        .collect();
    let pattern = format!("^({})$", alternatives.join("|"));
    push(
        list_under(document, "deny"),
        [("driver", pattern.into()), ("reason", SWITCHED_OFF.into())],
    );
}

/// Removes the `[[deny]]` rules that have this `driver` pattern. A rule that also has a key about
/// devices, such as `vendor`, stays: it denies only some devices, and not the driver.
fn remove_driver_rules(document: &mut DocumentMut, pattern: &str) {
    let stays = |rule: &dyn TableLike| {
        let has_the_pattern = rule.get("driver").and_then(Item::as_str) == Some(pattern);
        let is_about_devices = DEVICE_KEYS.iter().any(|key| rule.contains_key(key));
        !has_the_pattern || is_about_devices
    };
    match list_under(document, "deny") {
        Item::ArrayOfTables(rules) => rules.retain(|rule| stays(rule)),
        Item::Value(Value::Array(rules)) => {
            rules.retain(|rule| rule.as_inline_table().is_none_or(|rule| stays(rule)))
        }
        _ => {}
    }
}

/// Sets a key in the table `[plugins.ID]`, or removes the key if there is no value.
fn set_plugin_value(document: &mut DocumentMut, id: &str, key: &str, value: Option<&PluginValue>) {
    let Some(plugins) = subtable(document.as_table_mut(), "plugins") else { return };
    let Some(table) = subtable(plugins, id) else { return };
    match value {
        Some(PluginValue::Switch(value)) => set(table, key, (*value).into()),
        Some(PluginValue::Integer(value)) => set(table, key, (*value).into()),
        Some(PluginValue::Number(value)) => set(table, key, (*value).into()),
        Some(PluginValue::Text(value)) => set(table, key, value.into()),
        None => {
            table.remove(key);
        }
    }
}

/// Sets a key. If it had a value, the comments and spaces around that value are kept.
fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => {
            table.insert(key, Item::Value(value));
        }
    }
}

/// The table under `key`, in any letter case. It is added if it is missing.
///
/// If the file has several spellings, this takes the last, because that one wins when it is read.
fn subtable<'a>(parent: &'a mut dyn TableLike, key: &str) -> Option<&'a mut dyn TableLike> {
    let keys = parent.iter().map(|(key, _)| key);
    let spellings = keys.filter(|other| other.eq_ignore_ascii_case(key));
    let spelling = spellings.last().unwrap_or(key).to_owned();

    if !parent.contains_key(&spelling) {
        let mut table = Table::new();
        // An implicit table gets a `[header]` only once it has a value of its own.
        table.set_implicit(true);
        parent.insert(&spelling, Item::Table(table));
    }
    parent.get_mut(&spelling)?.as_table_like_mut()
}

/// The list under `key`. It is added if it is missing.
///
/// The user may write a list either as `[[key]]` tables or as an array of inline tables.
fn list_under<'a>(document: &'a mut DocumentMut, key: &str) -> &'a mut Item {
    document.entry(key).or_insert(Item::ArrayOfTables(ArrayOfTables::new()))
}

/// Appends an entry to a list, as a `[[table]]` or as an inline table, whichever the list has.
fn push<const N: usize>(list: &mut Item, entry: [(&str, Value); N]) {
    match list {
        Item::Value(Value::Array(values)) => values.push(InlineTable::from_iter(entry)),
        Item::ArrayOfTables(tables) => tables.push(Table::from_iter(entry)),
        _ => {}
    }
}

/// The entries of a list that have this `id`. Letter case and spaces around an id are ignored, as
/// they are when the file is read.
fn entries_with_id<'a>(list: &'a mut Item, id: &str) -> Vec<&'a mut dyn TableLike> {
    let mut entries: Vec<&mut dyn TableLike> = match list {
        Item::ArrayOfTables(tables) => tables.iter_mut().map(|table| table as _).collect(),
        Item::Value(Value::Array(values)) => {
            let tables = values.iter_mut().filter_map(Value::as_inline_table_mut);
            tables.map(|table| table as _).collect()
        }
        _ => Vec::new(),
    };
    entries.retain(|entry| {
        let written_id = entry.get("id").and_then(Item::as_str);
        written_id.is_some_and(|written| written.trim().eq_ignore_ascii_case(id))
    });
    entries
}
