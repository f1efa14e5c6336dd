//! From a [`Source`] to what the driver's compiler is given, and to the key of the kernel cache.
//!
//! The compiler does all the preprocessing. The host only works out which files it may read or
//! look for, and puts their digest in the key.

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
    /// The application's working folder. Empty if nothing was found through it, so that the key is
    /// the same in every folder.
    base: OsString,
    /// Of the files on disk that the compiler may read. `None` if they cannot be known.
    digest: Option<u64>,
}

pub fn prepare(source: &Source) -> Result<Compilation> {
    let options = Options::of(source)?;
    let base = std::env::current_dir().unwrap_or_default();
    let inputs = Inputs::find(source, &options, &base)?;
    let (digest, uses_base) = (inputs.digest(), inputs.uses_base());
    let base = if uses_base { base.into() } else { OsString::new() };
    let plan = Plan { source: source.clone(), base, digest };
    let text = serde_json::to_string(&plan).map_err(Error::other)?;
    Ok(Compilation { text, options: options.rest })
}

impl Plan {
    pub fn of(compilation: &Compilation) -> Result<Self> {
        serde_json::from_str(&compilation.text).map_err(Error::other)
    }

    /// The words of its SPIR-V module, if it is one.
    pub fn spirv(&self) -> &[u32] {
        &self.source.spirv
    }

    /// Runs `compile`, and says whether its result may be served again under this plan's key. It
    /// may not if a file changed after the key was made.
    pub fn compile<T>(&self, compile: impl FnOnce(&Unit) -> Result<T>) -> Result<(T, bool)> {
        let options = Options::of(&self.source)?;
        let find = || Inputs::find(&self.source, &options, self.base.as_ref());
        let before = find()?;
        let result = compile(&Unit::new(&before, &options)?)?;
        let is_as_keyed = |now: &Inputs<'_>| self.digest.is_some() && now.digest() == self.digest;
        Ok((result, is_as_keyed(&before) && find().is_ok_and(|after| is_as_keyed(&after))))
    }
}
