//! The text and options that the compiler is given, and the private files that they refer to.
//!
//! The compiler reads headers where they are. It gets a private copy of one that is in memory, and
//! of one in which its own search might take another file than the documented order does. In the
//! parts and in those copies, an `#include` names its file by its full path.

use std::hash::{BuildHasher, RandomState};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use gpuhost_plugin_api::{Error, ErrorKind, Result};
use gpuhost_system::files::plain_name;
use gpuhost_system::paths::canonicalize;
use tempfile::TempDir;

use super::grid_words::may_see_the_grid;
use super::inputs::{Input, Inputs, Origin};
use super::log::Names;
use super::options::Options;

#[derive(Default)]
pub struct Unit {
    pub text: Vec<u8>,
    pub options: String,
    pub names: Names,
    /// Whether its text alone shows, or leaves open, that a kernel can tell how a launch is divided.
    pub may_see_the_grid: bool,
    folder: Option<TempDir>,
}

impl Unit {
    pub(super) fn new(inputs: &Inputs<'_>, options: &Options) -> Result<Self> {
        let mut unit = Unit { options: options.rest.clone(), ..Unit::default() };
        unit.may_see_the_grid = inputs.digest().is_none()
            || inputs.files.iter().any(|file| may_see_the_grid(&file.bytes));
        unit.lay_out(inputs).map_err(|cause| {
            Error::new(ErrorKind::BuildFailed, format!("cannot write a header's copy: {cause}"))
                .with_advice("Set TMPDIR, or on Windows TMP, to a folder that can be written.")
        })?;
        Ok(unit)
    }

    fn lay_out(&mut self, inputs: &Inputs<'_>) -> io::Result<()> {
        let mut paths = Vec::new();
        let copied = to_copy(&inputs.files);
        for (index, file) in inputs.files.iter().enumerate() {
            paths.push(match &file.origin {
                Origin::Part => PathBuf::new(),
                Origin::Disk(path) if !copied[index] => path.clone(),
                _ => self.private(&format!("{index}.h"))?,
            });
            self.names.add(&paths[index], &file.name);
        }
        if inputs.has_lookups || inputs.digest().is_none() {
            // Some drivers' own caches go by this text alone, and would miss a change in a header.
            let nonce = RandomState::new().hash_one(std::process::id());
            self.text.extend(format!("#define GPUHOST_BUILD_{nonce}\n").bytes());
            self.search(inputs, &paths)?;
        }
        for (index, file) in inputs.files.iter().enumerate().filter(|(index, _)| copied[*index]) {
            let text = with_full_paths(file, &paths);
            match file.origin {
                Origin::Part => self.names.append(&mut self.text, &file.name, &text),
                _ => fs::write(&paths[index], text)?,
            }
        }
        Ok(())
    }

    /// Gives the compiler the folders in which to look for the names that it meets.
    fn search(&mut self, inputs: &Inputs<'_>, paths: &[PathBuf]) -> io::Result<()> {
        let mut folders = Vec::new();
        for (file, path) in inputs.files.iter().zip(paths) {
            let name = Path::new(&file.name);
            let stays_inside = name.components().all(|it| matches!(it, Component::Normal(_)));
            if file.origin == Origin::Header && stays_inside {
                let headers = self.private("headers")?;
                // A name that no file can have is still found by the includes that spell it out.
                let _ = fs::create_dir_all(headers.join(name).parent().unwrap_or(&headers))
                    .and_then(|()| fs::write(headers.join(name), include(path)));
                folders = vec![headers];
            }
        }
        let is_moved = |(file, path): &(&Input<'_>, &PathBuf)| matches!(&file.origin, Origin::Disk(real) if real != *path);
        let beside_copies = inputs.files.iter().zip(paths).filter(is_moved);
        let beside_copies = beside_copies.filter_map(|(file, _)| file.folder.as_ref());
        for (number, given) in inputs.folders.iter().chain(beside_copies).enumerate() {
            let Ok(mut folder) = canonicalize(inputs.base.join(given).join(".")) else { continue };
            // Drivers disagree about quotes, so a folder that would need them gets another name.
            if !is_plain(&folder) {
                folder = plain_name(&folder, self.private(&format!("{number}.d"))?)?;
            }
            self.names.add(&folder.join(""), &given.join("").to_string_lossy());
            folders.extend((!folders.contains(&folder)).then_some(folder));
        }
        for folder in folders {
            let quote = if is_plain(&folder) { "" } else { "\"" };
            self.options += &format!(" -I {quote}{}{quote}", folder.display());
        }
        Ok(())
    }

    /// A path in a folder that goes when this is dropped.
    fn private(&mut self, name: &str) -> io::Result<PathBuf> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(TempDir::with_prefix("gpuhost-")?),
        };
        Ok(folder.path().join(name))
    }
}

/// Which files the compiler cannot read as they are. Whatever includes one of them is another.
fn to_copy(files: &[Input<'_>]) -> Vec<bool> {
    let is_unfit = |file: &Input<'_>| match &file.origin {
        Origin::Disk(path) => {
            file.includes.iter().any(|include| include.is_ambiguous)
                || path.to_string_lossy().contains(['"', '\n', '\r'])
        }
        _ => true,
    };
    let mut includers = vec![Vec::new(); files.len()];
    for (index, file) in files.iter().enumerate() {
        file.includes.iter().for_each(|include| includers[include.target].push(index));
    }
    let mut waiting: Vec<_> = (0..files.len()).filter(|&it| is_unfit(&files[it])).collect();
    let mut copied = vec![false; files.len()];
    while let Some(index) = waiting.pop() {
        copied[index] = true;
        waiting.append(&mut includers[index]);
    }
    copied
}

/// The file with its includes rewritten, and every line where it was.
fn with_full_paths(file: &Input<'_>, paths: &[PathBuf]) -> Vec<u8> {
    let (mut text, mut done) = (Vec::new(), 0);
    for it in &file.includes {
        text.extend(&file.bytes[done..it.line.start]);
        text.extend(include(&paths[it.target]));
        text.extend(file.bytes[it.line.clone()].iter().filter(|&&byte| byte == b'\n'));
        done = it.line.end;
    }
    [&text, &file.bytes[done..]].concat()
}

fn include(path: &Path) -> Vec<u8> {
    [b"#include \"", path.as_os_str().as_encoded_bytes(), b"\""].concat()
}

fn is_plain(path: &Path) -> bool {
    let signs: &[u8] = if cfg!(windows) { br"\/._-+:~" } else { b"/._-+" };
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || signs.contains(byte);
    path.as_os_str().as_encoded_bytes().iter().all(is_plain)
}
