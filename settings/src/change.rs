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
    /// The dotted key that it sets, if a variable could fix that key.
    pub fn key(&self) -> Option<String> {
        match self {
            Change::Enabled(_) => Some("enabled".into()),
            Change::LearnTimings(_) => Some("learn_timings".into()),
            Change::Choose(_) => Some("device".into()),
            Change::Plugin { id, key, .. } => Some(format!("plugins.{id}.{key}")),
            _ => None,
        }
    }

    /// Applies it to a document that has passed as a [`Layer`](crate::layer::Layer).
    pub(crate) fn apply(&self, document: &mut DocumentMut) {
        match self {
            Change::Enabled(enabled) => set(document.as_table_mut(), "enabled", (*enabled).into()),
            Change::LearnTimings(on) => set(document.as_table_mut(), "learn_timings", (*on).into()),
            Change::Choose(choice) => {
                set(document.as_table_mut(), "device", choice.as_str().into())
            }
            Change::Record { id, name } => drop(device(document, id, name)),
            Change::Device { id, name, enabled } => {
                for entry in device(document, id, name) {
                    set(entry, "enabled", (*enabled).into());
                }
            }
            Change::DenyDriver { name, library } => {
                let names = [name, library].map(|it| regex_lite::escape(it));
                let names: Vec<_> = names.into_iter().filter(|it| !it.is_empty()).collect();
                let pattern = format!("^({})$", names.join("|"));
                push(
                    list(document, "deny"),
                    [("driver", pattern.into()), ("reason", SWITCHED_OFF.into())],
                );
            }
            Change::RemoveDriverRule { pattern } => {
                let stays = |rule: &dyn TableLike| {
                    rule.get("driver").and_then(Item::as_str) != Some(pattern)
                        || DEVICE_KEYS.iter().any(|key| rule.contains_key(key))
                };
                match list(document, "deny") {
                    Item::ArrayOfTables(rules) => rules.retain(|rule| stays(rule)),
                    Item::Value(Value::Array(rules)) => {
                        rules.retain(|rule| rule.as_inline_table().is_none_or(|rule| stays(rule)))
                    }
                    _ => {}
                }
            }
            Change::Plugin { id, key, value } => {
                let plugins = subtable(document.as_table_mut(), "plugins");
                let Some(table) = plugins.and_then(|plugins| subtable(plugins, id)) else { return };
                match value {
                    Some(PluginValue::Switch(value)) => set(table, key, (*value).into()),
                    Some(PluginValue::Integer(value)) => set(table, key, (*value).into()),
                    Some(PluginValue::Number(value)) => set(table, key, (*value).into()),
                    Some(PluginValue::Text(value)) => set(table, key, value.into()),
                    None => drop(table.remove(key)),
                }
            }
        }
    }
}

/// Sets a key, keeping the comments before and after it.
fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, Item::Value(value))),
    }
}

fn subtable<'a>(parent: &'a mut dyn TableLike, key: &str) -> Option<&'a mut dyn TableLike> {
    let spelt = parent.iter().map(|(key, _)| key).filter(|other| other.eq_ignore_ascii_case(key));
    let spelt = spelt.last().unwrap_or(key).to_owned();
    if !parent.contains_key(&spelt) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(&spelt, Item::Table(table));
    }
    parent.get_mut(&spelt)?.as_table_like_mut()
}

/// The entries for a device, after adding one if there is none.
fn device<'a>(document: &'a mut DocumentMut, id: &str, name: &str) -> Vec<&'a mut dyn TableLike> {
    let list = list(document, "devices");
    if entries(list, id).is_empty() {
        push(list, [("id", id.into()), ("name", name.into()), ("enabled", true.into())]);
    }
    entries(list, id)
}

fn list<'a>(document: &'a mut DocumentMut, key: &str) -> &'a mut Item {
    document.entry(key).or_insert(Item::ArrayOfTables(ArrayOfTables::new()))
}

fn push<const N: usize>(list: &mut Item, entry: [(&str, Value); N]) {
    match list {
        Item::Value(Value::Array(values)) => values.push(InlineTable::from_iter(entry)),
        Item::ArrayOfTables(tables) => tables.push(Table::from_iter(entry)),
        _ => {}
    }
}

fn entries<'a>(list: &'a mut Item, id: &str) -> Vec<&'a mut dyn TableLike> {
    let mut entries: Vec<&mut dyn TableLike> = match list {
        Item::ArrayOfTables(tables) => tables.iter_mut().map(|table| table as _).collect(),
        Item::Value(Value::Array(values)) => {
            values.iter_mut().filter_map(|value| Some(value.as_inline_table_mut()? as _)).collect()
        }
        _ => Vec::new(),
    };
    entries.retain(|entry| {
        entry.get("id").and_then(Item::as_str).is_some_and(|it| it.trim().eq_ignore_ascii_case(id))
    });
    entries
}
