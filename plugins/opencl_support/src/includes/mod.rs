//! Turns a source and all that it includes into one text, which is also the kernel cache's key.
//!
//! The compiler never sees a path, so spaces and drivers' own caches cannot matter, and `#line`
//! keeps the user's names and numbers in its log. Conditionals are left to it: an include that
//! cannot be resolved becomes an `#error`, which counts only if the compiler gets there.

mod options;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpuhost_plugin_api::backend::Compilation;
use gpuhost_plugin_api::{Error, Result, Source, SourceFile};

use self::options::Options;
use self::scan::{Meaning, Scanned};

const MAX_DEPTH: usize = 64;

pub fn flatten(source: &Source) -> Result<Compilation> {
    let options = Options::of(source)?;
    let mut flattener = Flattener {
        source,
        options: &options,
        text: String::from("#line 1 \"<defines>\"\n"),
        files: HashMap::new(),
        branches: vec![0],
        branch_count: 0,
        guarded: HashMap::new(),
        open: Vec::new(),
    };
    for (name, value) in &options.defines {
        let _ = writeln!(flattener.text, "#define {name} {value}");
    }
    for (index, file) in source.files.iter().enumerate() {
        let file = File::new(index, &file.name, &file.text, file.folder.clone())?;
        flattener.inline(&Rc::new(file))?;
    }
    Ok(Compilation { text: flattener.text, options: options.rest.clone() })
}

struct File {
    name: String,
    folder: Option<PathBuf>,
    scanned: Scanned,
    /// The macro that keeps it from being read twice.
    guard: Option<String>,
    /// Whether that macro is ours, in place of `#pragma once`.
    once: bool,
}

impl File {
    fn new(number: usize, name: &str, text: &str, folder: Option<PathBuf>) -> Result<Self> {
        within_limit(text.len())?;
        if text.contains('\0') {
            return Err(Error::invalid(format!(
                "{name} holds NUL bytes, so it is not source text"
            ))
            .with_advice("If it was saved as UTF-16, save it as UTF-8."));
        }
        let scanned = Scanned::new(text);
        let once = scanned.is_once() && scanned.guard().is_none();
        let guard =
            scanned.guard().map(str::to_owned).or(once.then(|| format!("GPUHOST_ONCE_{number}")));
        Ok(File { name: name.into(), folder, scanned, guard, once })
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Origin {
    Memory(String),
    Disk(PathBuf),
}

struct Flattener<'a> {
    source: &'a Source,
    options: &'a Options,
    text: String,
    files: HashMap<Origin, Rc<File>>,
    /// A number for each branch of a conditional that is open, outermost first.
    branches: Vec<usize>,
    branch_count: usize,
    /// For each guard, the depth and number of the branch that last had its file. While that
    /// branch is open the file would be skipped anyway; leaving it out keeps diamonds linear.
    guarded: HashMap<String, (usize, usize)>,
    open: Vec<Rc<File>>,
}

impl Flattener<'_> {
    fn inline(&mut self, file: &Rc<File>) -> Result<()> {
        if let Some(guard) = &file.guard {
            if self
                .guarded
                .get(guard)
                .is_some_and(|&(depth, branch)| self.branches.get(depth) == Some(&branch))
            {
                return Ok(());
            }
            let depth = self.branches.len() - 1;
            self.guarded.insert(guard.clone(), (depth, self.branches[depth]));
        }
        if self.open.iter().filter(|open| Rc::ptr_eq(open, file)).count() > 1 {
            self.error(&format!("{} includes itself without a guard", file.name));
            return Ok(());
        }
        if self.open.len() == MAX_DEPTH {
            return Err(Error::invalid(format!(
                "{} is included over the limit of {MAX_DEPTH} deep",
                file.name
            )));
        }
        self.open.push(file.clone());
        let own_guard = file.guard.as_ref().filter(|_| file.once);
        if let Some(guard) = own_guard {
            let _ = writeln!(self.text, "#ifndef {guard}\n#define {guard}");
        }
        self.copy_lines(file)?;
        self.text.push_str(if own_guard.is_some() { "#endif\n" } else { "" });
        self.open.pop();
        Ok(())
    }

    fn copy_lines(&mut self, file: &File) -> Result<()> {
        // An include guard is no real branch, so the outermost conditional of its file is not counted.
        let (outer, has_guard) = (self.branches.len(), file.guard.is_some() && !file.once);
        let (mut depth, mut renumber, mut has_included) = (0usize, true, false);
        for line in &file.scanned.lines {
            if renumber && !line.starts_in_comment {
                self.mark(file, line.number);
                renumber = false;
            }
            let counted = |depth| depth > usize::from(has_guard);
            match &line.meaning {
                Meaning::If(_) => {
                    depth += 1;
                    if counted(depth) {
                        self.open_branch();
                    }
                }
                Meaning::Else | Meaning::EndIf => {
                    if counted(depth) {
                        self.branches.pop();
                    }
                    match line.meaning {
                        Meaning::EndIf => depth = depth.saturating_sub(1),
                        _ if counted(depth) => self.open_branch(),
                        _ => {}
                    }
                    // A `#line` in a branch that is not taken has no effect.
                    renumber |= has_included;
                }
                Meaning::Undef(name) => drop(self.guarded.remove(name)),
                _ => {}
            }
            if let Meaning::Include(_) | Meaning::Once = &line.meaning {
                self.text.push_str(if line.starts_in_comment { "*/ " } else { "" });
                if let Meaning::Include(target) = &line.meaning {
                    self.text.push('\n');
                    self.mark(file, line.number);
                    self.include(file, target)?;
                }
                self.text.push('\n');
                self.mark(file, line.number);
                self.text.push_str(if line.ends_in_comment { "/*\n" } else { "" });
                (renumber, has_included) = (true, true);
            } else {
                self.text.push_str(&file.scanned.text[line.bytes.clone()]);
            }
            within_limit(self.text.len())?;
        }
        self.branches.truncate(outer);
        Ok(())
    }

    fn open_branch(&mut self) {
        self.branch_count += 1;
        self.branches.push(self.branch_count);
    }

    fn include(&mut self, from: &File, target: &str) -> Result<()> {
        let defined = self.options.defines.iter().rfind(|(name, _)| name == target);
        let target = defined.map_or(target, |(_, value)| value.trim());
        let quoted = target.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let angled = target.strip_prefix('<').and_then(|rest| rest.split_once('>'));
        let Some((name, _)) = quoted.or(angled) else {
            self.error(&format!(
                "cannot include {target}: write the file name, or pass it as a define"
            ));
            return Ok(());
        };
        match self.find(name, quoted.map(|_| from))? {
            Some(file) => self.inline(&file)?,
            None => self.error(&format!("cannot find the included file {name}")),
        }
        Ok(())
    }

    fn find(&mut self, name: &str, beside: Option<&File>) -> Result<Option<Rc<File>>> {
        let sibling =
            beside.and_then(|file| Some(format!("{}/{name}", file.name.rsplit_once('/')?.0)));
        let header = sibling
            .as_deref()
            .into_iter()
            .chain([name])
            .find_map(|name| self.source.headers.get_key_value(name));
        let folders = beside.and_then(|file| file.folder.as_deref()).into_iter();
        let folders = folders.chain(self.options.include_folders.iter().map(PathBuf::as_path));
        let mut paths = folders
            .chain(name.starts_with('/').then_some(Path::new("/")))
            .map(|folder| folder.join(name));
        let number = self.source.files.len() + self.files.len();
        let (origin, read): (_, Box<dyn FnOnce() -> Result<File>>) = if let Some((name, text)) =
            header
        {
            (Origin::Memory(name.clone()), Box::new(move || File::new(number, name, text, None)))
        } else if let Some(path) = paths.find(|path| path.is_file()) {
            let origin = Origin::Disk(path.canonicalize().unwrap_or_else(|_| path.clone()));
            let read = move || {
                SourceFile::read(&path)
                    .and_then(|it| File::new(number, &it.name, &it.text, it.folder))
            };
            (origin, Box::new(read))
        } else {
            return Ok(None);
        };
        Ok(Some(match self.files.entry(origin) {
            std::collections::hash_map::Entry::Occupied(known) => known.get().clone(),
            std::collections::hash_map::Entry::Vacant(new) => new.insert(Rc::new(read()?)).clone(),
        }))
    }

    fn mark(&mut self, file: &File, number: usize) {
        let _ = writeln!(self.text, "#line {number} {}", quoted(&file.name));
    }

    fn error(&mut self, message: &str) {
        let _ = writeln!(self.text, "#error {}", quoted(message));
    }
}

/// A C string literal. `?` is escaped because OpenCL C has trigraphs.
fn quoted(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('?', "\\?");
    format!("\"{}\"", escaped.replace(char::is_control, " "))
}

fn within_limit(len: usize) -> Result<()> {
    if len > Source::MAX_BYTES {
        return Err(Error::invalid(
            "the source, with all that it includes, is over the limit of 16 MiB",
        ));
    }
    Ok(())
}
