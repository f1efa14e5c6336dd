//! From a [`Source`] to what the driver's compiler is given, and to the key of the kernel cache.
//!
//! The compiler does all the preprocessing. The host only works out which files it may read or
//! look for, and puts their digest in the key.
//!
//! The host writes the source and that digest down as a *plan*. The worker turns the plan into a
//! *unit*: the text and the options that the compiler is given.

mod directives;
pub mod grid_words;
mod inputs;
mod log;
mod macros;
mod options;
#[cfg(test)]
mod tests;
mod unit;

use std::ffi::OsString;

use gpuhost_plugin_api::backend::Compilation;
use gpuhost_plugin_api::{Error, Result, Source};
use serde::{Deserialize, Serialize};

use self::inputs::Inputs;
use self::options::Options;
pub use self::unit::Unit;

/// What the host sends to the worker as a [`Compilation`]'s text, and so the key of the cache.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    source: Source,
    /// The application's working folder. It is empty if nothing was found through it, so that the
    /// key is then the same in every folder.
    base: OsString,
    /// The digest of the files on disk that the compiler may read. `None` if they cannot be known.
    digest: Option<u64>,
}

/// In the host, finds the files that a source depends on, and writes a [`Plan`] for the worker.
/// The plan is also the key of the cache, so it changes whenever one of those files does.
pub fn prepare(source: &Source) -> Result<Compilation> {
    let options = Options::of(source)?;
    let working_folder = std::env::current_dir().unwrap_or_default();
    let inputs = Inputs::find(source, &options, &working_folder)?;

    let digest = inputs.digest();
    // The working folder is left out unless it matters, so that all folders share one key.
    let base = if inputs.uses_base() { working_folder.into() } else { OsString::new() };
    let plan = Plan { source: source.clone(), base, digest };

    let text = serde_json::to_string(&plan).map_err(Error::other)?;
    Ok(Compilation { text, options: options.rest })
}

impl Plan {
    /// Reads back the plan that [`prepare`] wrote.
    pub fn of(compilation: &Compilation) -> Result<Self> {
        serde_json::from_str(&compilation.text).map_err(Error::other)
    }

    /// The words of the source's SPIR-V module. It is empty if the source is text.
    pub fn spirv(&self) -> &[u32] {
        &self.source.spirv
    }

    /// In the worker, makes the unit and passes it to `compile`. Returns the result, and whether
    /// that may be cached under this plan's key.
    ///
    /// It may not be cached if some of the files that the compiler reads cannot be known. Nor may
    /// it if a file has changed since the host made the key, which would then stand for other
    /// contents.
    pub fn compile<T>(&self, compile: impl FnOnce(&Unit) -> Result<T>) -> Result<(T, bool)> {
        let options = Options::of(&self.source)?;
        let find_inputs = || Inputs::find(&self.source, &options, self.base.as_ref());
        let matches_key = |now: &Inputs<'_>| self.digest.is_some() && now.digest() == self.digest;

        let before = find_inputs()?;
        let result = compile(&Unit::new(&before, &options)?)?;

        // A file may also change while the compiler runs, so the files are read once more.
        let is_reusable =
            matches_key(&before) && find_inputs().is_ok_and(|after| matches_key(&after));
        Ok((result, is_reusable))
    }
}
