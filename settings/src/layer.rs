//! One layer of settings, read from a file's text or from the environment.

use std::ops::Range;
use std::path::Path;

use config::{Map, Value};
use toml_edit::{Document, Item, TableLike};

use crate::schema::{self, Keys, Type, nearest};
use crate::{SettingsError, VERSION, Warning};

/// Checked values by key.
pub(crate) type Table = Map<String, Value>;

/// What one layer says.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub top: Table,
    pub devices: Vec<Table>,
    pub deny: Vec<Table>,
    pub plugins: Vec<(String, Table)>,
    pub warnings: Vec<Warning>,
}

const LISTS: [&str; 3] = ["devices", "deny", "plugins"];

impl Layer {
    pub fn from_text(path: &Path, text: &str) -> Result<Self, SettingsError> {
        let newlines = text.match_indices('\n').map(|(at, _)| at).collect();
        let mut reader = Reader { path, newlines, warnings: Vec::new() };
        let document = Document::parse(text).map_err(|error| reader.unparsed(text, &error))?;
        let root = document.as_table();
        let mut layer = Layer { top: reader.table(root, schema::TOP, &LISTS)?, ..Self::default() };
        for (span, table) in reader.list(root, "devices")? {
            if !table.contains_key("id") {
                return Err(reader.invalid(span, "this [[devices]] entry has no `id`"));
            }
            layer.devices.push(reader.table(table, schema::DEVICE, &[])?);
        }
        for (span, table) in reader.list(root, "deny")? {
            let rule = reader.table(table, schema::DENY, &[])?;
            if rule.keys().all(|key| key == "reason") {
                reader.warnings.push(Warning {
                    message: format!("{}: this [[deny]] rule denies nothing", reader.place(span)),
                    advice: "Give it a driver, platform, vendor, name or driver_version.".into(),
                });
            }
            layer.deny.push(rule);
        }
        if let Some(plugins) = root.get("plugins") {
            for (id, item) in reader.subtable("plugins", plugins)?.iter() {
                layer.plugins.push((id.to_lowercase(), reader.plugin(id, item)?));
            }
        }
        if let Some(version) = layer.newer_version() {
            let newer = SettingsError::Newer { path: path.into(), version };
            // Its unknown keys are not mistakes.
            reader.warnings =
                vec![Warning { message: newer.to_string(), advice: newer.advice().into() }];
        }
        Ok(Layer { warnings: reader.warnings, ..layer })
    }

    /// Reads `GPUHOST__KEY`, `GPUHOST__PLUGINS__ID__KEY` and `GPUHOST_SOFTWARE`. Also returns the
    /// keys that they fix, each with its variable.
    pub fn from_variables(
        variables: &[(String, String)],
    ) -> Result<(Self, Vec<(String, String)>), SettingsError> {
        let (mut layer, mut fixed, mut software) = (Layer::default(), Vec::new(), None);
        for (name, text) in variables.iter().filter(|(_, text)| !text.trim().is_empty()) {
            let read = |kind: Type| {
                let invalid = |cause| SettingsError::Invalid { place: name.clone(), cause };
                kind.read(text).map(|value| Value::new(None, value)).map_err(invalid)
            };
            if name == "GPUHOST_SOFTWARE" && read(Type::Switch)? == true.into() {
                software = Some(name);
            }
            let Some(key) = name.strip_prefix("GPUHOST__").map(str::to_lowercase) else { continue };
            let plugin = key.strip_prefix("plugins__").and_then(|rest| rest.split_once("__"));
            if let Some((id, key)) = plugin {
                layer.plugins.push((id.into(), [(key.into(), read(plugin_type(key))?)].into()));
            } else if let Some(&(_, kind)) = schema::TOP.iter().find(|(known, _)| *known == key) {
                layer.top.insert(key.clone(), read(kind)?);
            } else {
                let meant = nearest(&key, schema::TOP.iter().map(|(key, _)| *key));
                layer.warnings.push(Warning {
                    message: format!("the variable {name} names no setting"),
                    advice: format!(
                        "Did you mean GPUHOST__{}?",
                        meant.unwrap_or("").to_uppercase()
                    ),
                });
                continue;
            }
            fixed.push((key.replace("__", "."), name.clone()));
        }
        if let Some(name) = software {
            layer.top.insert("enabled".into(), false.into());
            fixed.push(("enabled".into(), name.clone()));
        }
        Ok((layer, fixed))
    }

    /// The file's version, if it is later than this release's.
    pub fn newer_version(&self) -> Option<i64> {
        self.top.get("version")?.clone().into_int().ok().filter(|&version| version > VERSION)
    }
}

fn plugin_type(key: &str) -> Type {
    if key == "enabled" { Type::Switch } else { Type::Text }
}

type Span = Option<Range<usize>>;

struct Reader<'a> {
    path: &'a Path,
    newlines: Vec<usize>,
    warnings: Vec<Warning>,
}

impl Reader<'_> {
    fn place(&self, span: Span) -> String {
        let line = span.map(|span| self.newlines.partition_point(|&at| at < span.start) + 1);
        let line = line.map_or(String::new(), |line| format!(", line {line}"));
        format!("{}{line}", self.path.display())
    }

    fn unparsed(&self, text: &str, error: &toml_edit::TomlError) -> SettingsError {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.rsplit('\n').next().unwrap_or_default();
        let mut cause = error.message().to_owned();
        if line.contains('"') && line.contains('\\') {
            cause += "; put a path with backslashes between single quotes";
        }
        self.invalid(error.span(), &cause)
    }

    fn invalid(&self, span: Span, cause: &str) -> SettingsError {
        SettingsError::Invalid { place: self.place(span), cause: cause.trim().replace('\n', "; ") }
    }

    fn value(&self, key: &str, item: &Item, kind: Type) -> Result<Value, SettingsError> {
        let text = match item.as_value() {
            Some(toml_edit::Value::String(text)) => Ok(text.value().clone()),
            Some(toml_edit::Value::Integer(number)) => Ok(number.value().to_string()),
            Some(toml_edit::Value::Float(number)) => Ok(number.value().to_string()),
            Some(toml_edit::Value::Boolean(switch)) => Ok(switch.value().to_string()),
            _ => Err(format!("takes a single value, not this {}", item.type_name())),
        };
        let value = text.and_then(|text| kind.read(&text));
        let value =
            value.map_err(|cause| self.invalid(item.span(), &format!("`{key}` {cause}")))?;
        Ok(Value::new(None, value))
    }

    fn table(
        &mut self,
        table: &dyn TableLike,
        keys: Keys,
        others: &[&'static str],
    ) -> Result<Table, SettingsError> {
        let mut values = Table::new();
        for (key, item) in table.iter().filter(|(key, _)| !others.contains(key)) {
            if let Some(&(_, kind)) = keys.iter().find(|(known, _)| *known == key) {
                values.insert(key.into(), self.value(key, item, kind)?);
                continue;
            }
            // The usual slip: a line added at the end of the file lands in the last table.
            let advice = if schema::TOP.iter().any(|(known, _)| *known == key) {
                "Move it to the top of the file, above the first [table].".into()
            } else {
                let known = keys.iter().map(|(key, _)| *key).chain(others.iter().copied());
                format!("Did you mean `{}`?", nearest(key, known).unwrap_or_default())
            };
            let place = self.place(table.key(key).and_then(toml_edit::Key::span));
            let message = format!("{place}: `{key}` is not a setting here, and is ignored");
            self.warnings.push(Warning { message, advice });
        }
        Ok(values)
    }

    fn subtable<'t>(&self, key: &str, item: &'t Item) -> Result<&'t dyn TableLike, SettingsError> {
        item.as_table_like()
            .ok_or_else(|| self.invalid(item.span(), &format!("`{key}` must be a table")))
    }

    /// A plugin declares its own keys, so any is taken; the host warns of those it doesn't declare.
    fn plugin(&self, id: &str, item: &Item) -> Result<Table, SettingsError> {
        let table = self.subtable(&format!("plugins.{id}"), item)?;
        let value = |(key, item): (&str, &Item)| match self.value(key, item, plugin_type(key)) {
            Err(_) if key != "enabled" => Ok((key.into(), item.to_string().trim().into())),
            value => Ok((key.into(), value?)),
        };
        table.iter().map(value).collect()
    }

    fn list<'t>(
        &self,
        root: &'t toml_edit::Table,
        key: &str,
    ) -> Result<Vec<(Span, &'t dyn TableLike)>, SettingsError> {
        let Some(item) = root.get(key) else { return Ok(Vec::new()) };
        let tables = match item {
            Item::ArrayOfTables(tables) => {
                Some(tables.iter().map(|t| (t.span(), t as _)).collect())
            }
            _ => item.as_array().and_then(|values| {
                values.iter().map(|v| Some((v.span(), v.as_inline_table()? as _))).collect()
            }),
        };
        let cause =
            format!("`{key}` is a list: start each entry with [[{key}]], in double brackets");
        tables.ok_or_else(|| self.invalid(item.span(), &cause))
    }
}
