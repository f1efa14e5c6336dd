//! Takes `-I` and `-D` out of a source's options, since drivers disagree about quoting them.

use std::path::PathBuf;

use gpuhost_plugin_api::{Error, Result, Source};

use super::scan::word;

pub struct Options {
    pub include_folders: Vec<PathBuf>,
    pub defines: Vec<(String, String)>,
    /// What is left for the driver.
    pub rest: String,
}

impl Options {
    pub fn of(source: &Source) -> Result<Self> {
        let invalid =
            |cause: &str| Error::invalid(format!("the options {:?} {cause}", source.options));
        if source.options.contains('\0') {
            return Err(invalid("hold a NUL"));
        }
        let mut words = shlex::split(&source.options)
            .ok_or_else(|| invalid("have an unclosed quote"))?
            .into_iter();
        let (mut include_folders, mut defines) =
            (source.include_folders.clone(), source.defines.clone());
        let mut rest = Vec::new();
        while let Some(option) = words.next() {
            let mut value = |joined: &str| match joined {
                "" => words
                    .next()
                    .ok_or_else(|| invalid(&format!("end in {option}, which needs a value"))),
                joined => Ok(joined.to_owned()),
            };
            if let Some(folder) = option.strip_prefix("-I") {
                include_folders.push(value(folder)?.into());
            } else if let Some(define) = option.strip_prefix("-D") {
                let define = value(define)?;
                let (name, value) = define.split_once('=').unwrap_or((&define, "1"));
                defines.push((name.into(), value.into()));
            } else if option == "-include" {
                return Err(invalid(
                    "use -include, which the cache cannot follow: add the file to the source",
                ));
            } else {
                rest.push(option);
            }
        }
        for (name, value) in &defines {
            let (identifier, after) = word(name);
            let is_name = !identifier.is_empty() && (after.is_empty() || after.starts_with('('));
            if !is_name
                || [name, value].iter().any(|text| text.contains(['\n', '\r', '\0']))
                || value.ends_with('\\')
            {
                return Err(Error::invalid(format!(
                    "cannot define {name:?} as {value:?}: a define is a name and one line"
                )));
            }
        }
        Ok(Options { include_folders, defines, rest: rest.join(" ") })
    }
}
