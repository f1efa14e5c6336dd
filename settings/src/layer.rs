//! One layer of settings, read from a file's text or from the environment.
//!
//! A value that cannot be understood is an error. An unknown key is only a warning. Both name the
//! line or the variable, so they are found here, before the layers are merged.
//!
//! A *layer* is one source of settings: the machine-wide file, the user's file, or the environment
//! variables. Each overrides those before it.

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
    /// The single values at the top of the file.
    pub top: Table,
    pub devices: Vec<Table>,
    pub deny: Vec<Table>,
    /// Each plugin's id, in lower case, with its table.
    pub plugins: Vec<(String, Table)>,
    pub warnings: Vec<Warning>,
}

/// The top-level keys that hold tables, and not single values.
const NESTED_KEYS: [&str; 3] = ["devices", "deny", "plugins"];

impl Layer {
    /// Reads the text of a settings file. `path` only names the file in messages.
    pub fn from_text(path: &Path, text: &str) -> Result<Self, SettingsError> {
        let mut reader = Reader::new(path, text);
        let document = Document::parse(text).map_err(|error| reader.syntax_error(text, &error))?;
        let root = document.as_table();

        let top = reader.read_table(root, schema::TOP, &NESTED_KEYS)?;
        let devices = reader.devices(root)?;
        let deny = reader.deny_rules(root)?;
        let plugins = reader.plugins(root)?;
        let mut layer = Layer { top, devices, deny, plugins, warnings: reader.warnings };

        if let Some(version) = layer.newer_version() {
            // The unknown keys of a newer format are no mistakes, so one warning replaces them all.
            let newer = SettingsError::Newer { path: path.into(), version };
            let warning = Warning { message: newer.to_string(), advice: newer.advice().into() };
            layer.warnings = vec![warning];
        }
        Ok(layer)
    }

    /// Reads the layer of the environment variables: `GPUHOST__KEY`, `GPUHOST__PLUGINS__ID__KEY`
    /// and `GPUHOST_SOFTWARE`. An empty variable counts as unset.
    ///
    /// Also returns each key that a variable sets, such as `plugins.ID.KEY`, with that variable's
    /// name. Those keys are *fixed*: changing them in a file has no effect.
    pub fn from_variables(
        variables: &[(String, String)],
    ) -> Result<(Self, Vec<(String, String)>), SettingsError> {
        let mut layer = Layer::default();
        let mut fixed = Vec::new();
        let mut is_software_forced = false;

        for (name, text) in variables {
            if text.trim().is_empty() {
                continue;
            }
            if name == SOFTWARE_VARIABLE {
                let switch = read_variable(name, text, Type::Switch)?;
                if switch == Value::from(true) {
                    is_software_forced = true;
                }
            }
            let Some(key) = name.strip_prefix("GPUHOST__") else { continue };
            let key = key.to_lowercase();

            let plugin_id_and_key =
                key.strip_prefix("plugins__").and_then(|rest| rest.split_once("__"));
            if let Some((id, plugin_key)) = plugin_id_and_key {
                let value = read_variable(name, text, plugin_type(plugin_key))?;
                layer.plugins.push((id.into(), Table::from([(plugin_key.into(), value)])));
            } else if let Some(kind) = schema::type_of(&key, schema::TOP) {
                layer.top.insert(key.clone(), read_variable(name, text, kind)?);
            } else {
                layer.warnings.push(unknown_variable(name, &key));
                continue;
            }
            fixed.push((key.replace("__", "."), name.clone()));
        }

        // This comes last, so that it overrides `GPUHOST__ENABLED`.
        if is_software_forced {
            layer.top.insert("enabled".into(), false.into());
            fixed.push(("enabled".into(), SOFTWARE_VARIABLE.into()));
        }
        Ok((layer, fixed))
    }

    /// The file's version, if it is later than this release's.
    pub fn newer_version(&self) -> Option<i64> {
        let version = self.top.get("version")?.clone().into_int().ok()?;
        (version > VERSION).then_some(version)
    }
}

/// The variable that switches acceleration off.
const SOFTWARE_VARIABLE: &str = "GPUHOST_SOFTWARE";

/// Reads the `text` of the variable `name` as a value of this type. An error names the variable.
fn read_variable(name: &str, text: &str, kind: Type) -> Result<Value, SettingsError> {
    match kind.read(text) {
        Ok(value) => Ok(Value::new(None, value)),
        Err(cause) => Err(SettingsError::Invalid { place: name.into(), cause }),
    }
}

/// The warning for the variable `name`, whose `key` is no setting.
fn unknown_variable(name: &str, key: &str) -> Warning {
    let known_keys = schema::TOP.iter().map(|(key, _)| *key);
    let meant = nearest(key, known_keys).unwrap_or("").to_uppercase();
    Warning {
        message: format!("the variable {name} names no setting"),
        advice: format!("Did you mean GPUHOST__{meant}?"),
    }
}

/// The type of a key in a plugin's table. Only the plugin knows its own keys, so they stay text.
fn plugin_type(key: &str) -> Type {
    if key == "enabled" { Type::Switch } else { Type::Text }
}

/// Where something is in a file's text, in bytes, if that is known.
type Span = Option<Range<usize>>;

/// Checks the parts of one parsed file, and collects the warnings about it.
struct Reader<'a> {
    path: &'a Path,
    /// The offset of each line end, for turning a [`Span`] into a line number.
    newlines: Vec<usize>,
    warnings: Vec<Warning>,
}

impl<'a> Reader<'a> {
    fn new(path: &'a Path, text: &str) -> Self {
        let newlines = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Reader { path, newlines, warnings: Vec::new() }
    }

    /// Reads the `[[devices]]` entries.
    fn devices(&mut self, root: &toml_edit::Table) -> Result<Vec<Table>, SettingsError> {
        let mut devices = Vec::new();
        for (span, table) in self.list(root, "devices")? {
            if !table.contains_key("id") {
                return Err(self.invalid(span, "this [[devices]] entry has no `id`"));
            }
            devices.push(self.read_table(table, schema::DEVICE, &[])?);
        }
        Ok(devices)
    }

    /// Reads the `[[deny]]` entries, and warns of any that has no pattern.
    fn deny_rules(&mut self, root: &toml_edit::Table) -> Result<Vec<Table>, SettingsError> {
        let mut rules = Vec::new();
        for (span, table) in self.list(root, "deny")? {
            let rule = self.read_table(table, schema::DENY, &[])?;
            if rule.keys().all(|key| key == "reason") {
                self.warnings.push(Warning {
                    message: format!("{}: this [[deny]] rule denies nothing", self.place(span)),
                    advice: "Give it a driver, platform, vendor, name or driver_version.".into(),
                });
            }
            rules.push(rule);
        }
        Ok(rules)
    }

    /// Reads the `[plugins.ID]` tables.
    fn plugins(&self, root: &toml_edit::Table) -> Result<Vec<(String, Table)>, SettingsError> {
        let Some(all) = root.get("plugins") else { return Ok(Vec::new()) };
        let mut plugins = Vec::new();
        for (id, item) in self.subtable("plugins", all)?.iter() {
            plugins.push((id.to_lowercase(), self.plugin(id, item)?));
        }
        Ok(plugins)
    }

    /// Reads one plugin's table. A plugin declares its own keys, so any key is accepted here. The
    /// host warns of those that the plugin does not declare.
    fn plugin(&self, id: &str, item: &Item) -> Result<Table, SettingsError> {
        let table = self.subtable(&format!("plugins.{id}"), item)?;
        let mut values = Table::new();
        for (key, item) in table.iter() {
            let value = match self.value(key, item, plugin_type(key)) {
                Ok(value) => value,
                Err(error) if key == "enabled" => return Err(error),
                // Any other key may hold an array or a table. The plugin gets its TOML text.
                Err(_) => item.to_string().trim().into(),
            };
            values.insert(key.into(), value);
        }
        Ok(values)
    }

    /// Reads the values of `keys` from a table, and warns of every other key. `nested_keys` are
    /// skipped, because the caller reads them.
    fn read_table(
        &mut self,
        table: &dyn TableLike,
        keys: Keys,
        nested_keys: &[&'static str],
    ) -> Result<Table, SettingsError> {
        let mut values = Table::new();
        for (key, item) in table.iter() {
            if nested_keys.contains(&key) {
                continue;
            }
            if let Some(kind) = schema::type_of(key, keys) {
                values.insert(key.into(), self.value(key, item, kind)?);
                continue;
            }
            let place = self.place(table.key(key).and_then(toml_edit::Key::span));
            self.warnings.push(Warning {
                message: format!("{place}: `{key}` is not a setting here, and is ignored"),
                advice: advice_for_unknown_key(key, keys, nested_keys),
            });
        }
        Ok(values)
    }

    /// Reads a single value as the type `kind`. The value is first turned into text, which is all
    /// that a variable has. So a file and a variable accept the same spellings.
    fn value(&self, key: &str, item: &Item, kind: Type) -> Result<Value, SettingsError> {
        let invalid = |cause: String| self.invalid(item.span(), &format!("`{key}` {cause}"));
        let text = match item.as_value() {
            Some(toml_edit::Value::String(text)) => text.value().clone(),
            Some(toml_edit::Value::Integer(number)) => number.value().to_string(),
            Some(toml_edit::Value::Float(number)) => number.value().to_string(),
            Some(toml_edit::Value::Boolean(switch)) => switch.value().to_string(),
            _ => {
                return Err(invalid(format!(
                    "takes a single value, not this {}",
                    item.type_name()
                )));
            }
        };
        let value = kind.read(&text).map_err(invalid)?;
        Ok(Value::new(None, value))
    }

    /// The `item` as a table. If it is none, the error calls it `key`.
    fn subtable<'t>(&self, key: &str, item: &'t Item) -> Result<&'t dyn TableLike, SettingsError> {
        item.as_table_like()
            .ok_or_else(|| self.invalid(item.span(), &format!("`{key}` must be a table")))
    }

    /// The entries of the list under `key`, each with its place in the text. The user may write a
    /// list as `[[key]]` tables or as an array of inline tables. A missing list is an empty one.
    fn list<'t>(
        &self,
        root: &'t toml_edit::Table,
        key: &str,
    ) -> Result<Vec<(Span, &'t dyn TableLike)>, SettingsError> {
        let Some(item) = root.get(key) else { return Ok(Vec::new()) };
        if let Item::ArrayOfTables(tables) = item {
            return Ok(tables.iter().map(|table| (table.span(), table as _)).collect());
        }

        let not_a_list = || {
            let cause =
                format!("`{key}` is a list: start each entry with [[{key}]], in double brackets");
            self.invalid(item.span(), &cause)
        };
        let mut entries = Vec::new();
        for value in item.as_array().ok_or_else(not_a_list)? {
            let table: &dyn TableLike = value.as_inline_table().ok_or_else(not_a_list)?;
            entries.push((value.span(), table));
        }
        Ok(entries)
    }

    /// The parser's error, with a hint if the line seems to hold a Windows path in double quotes.
    ///
    /// Between double quotes, TOML takes a backslash as the start of an escape.
    fn syntax_error(&self, text: &str, error: &toml_edit::TomlError) -> SettingsError {
        let text_before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line_before_error = text_before.rsplit('\n').next().unwrap_or_default();

        let mut cause = error.message().to_owned();
        let has_quoted_backslash =
            line_before_error.contains('"') && line_before_error.contains('\\');
        if has_quoted_backslash {
            cause += "; put a path with backslashes between single quotes";
        }
        self.invalid(error.span(), &cause)
    }

    /// The error for what is at `span`, with its `cause` on one line.
    fn invalid(&self, span: Span, cause: &str) -> SettingsError {
        SettingsError::Invalid { place: self.place(span), cause: cause.trim().replace('\n', "; ") }
    }

    /// The file and, if it is known, the line, for a message.
    fn place(&self, span: Span) -> String {
        let path = self.path.display();
        let Some(span) = span else { return path.to_string() };
        let lines_before = self.newlines.partition_point(|&offset| offset < span.start);
        format!("{path}, line {}", lines_before + 1)
    }
}

/// The advice for a `key` that is unknown in a table whose own keys are `keys` and `nested_keys`.
fn advice_for_unknown_key(key: &str, keys: Keys, nested_keys: &[&'static str]) -> String {
    // A common mistake: a line that is added at the end of the file lands in the last table.
    if schema::type_of(key, schema::TOP).is_some() {
        return "Move it to the top of the file, above the first [table].".into();
    }
    let known_keys = keys.iter().map(|(key, _)| *key).chain(nested_keys.iter().copied());
    format!("Did you mean `{}`?", nearest(key, known_keys).unwrap_or_default())
}
