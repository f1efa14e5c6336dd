//! Finds out from a program's text whether a kernel takes an image's pixels as floats or as integers.
//!
//! No driver tells, and the wrong guess gives a wrong picture without an error. The text is evidence
//! and no proof, since macros and included files can hide a call.

use std::path::PathBuf;

use gpuhost::Scalar;
use regex_lite::Regex;

pub struct PixelCalls {
    program: String,
    /// From the kernel's name to the next kernel.
    kernel: String,
}

/// What the calls say of one image.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// The kernel itself names the image in calls of this one type.
    Direct(Scalar),
    /// All the program's calls are of this one type.
    Indirect(Scalar),
    /// The calls are of several types.
    Mixed,
    None,
}

impl PixelCalls {
    pub fn new(files: &[PathBuf], kernel: &str) -> Self {
        // A pipe has been read already.
        let files = files.iter().filter(|file| file.is_file());
        let bytes: Vec<u8> = files.filter_map(|file| std::fs::read(file).ok()).flatten().collect();
        let mut program = String::from_utf8_lossy(&bytes).into_owned();
        if let Ok(comment) = Regex::new(r"//[^\n]*|(?s:/\*.*?\*/)") {
            program = comment.replace_all(&program, " ").into();
        }
        let body =
            format!(r"(?s)\bvoid\s+{}\s*\((.*?)(?:\b_*kernel\b|$)", regex_lite::escape(kernel));
        PixelCalls { kernel: matches(&body, &program).concat(), program }
    }

    /// `verb` is `read` or `write`.
    pub fn of(&self, verb: &str, image: &str) -> Evidence {
        let call = format!(r"\b{verb}_image(f|h|ui|i)\s*\(");
        let on_image = format!(r"{call}\s*{}\b", regex_lite::escape(image));
        match (&types(&on_image, &self.kernel)[..], &types(&call, &self.program)[..]) {
            (&[only], _) => Evidence::Direct(only),
            ([], &[only]) => Evidence::Indirect(only),
            ([], []) => Evidence::None,
            _ => Evidence::Mixed,
        }
    }
}

/// The types of the calls that match, each once.
fn types(call: &str, text: &str) -> Vec<Scalar> {
    let endings = matches(call, text);
    let all = [(Scalar::F32, ["f", "h"]), (Scalar::U32, ["ui"; 2]), (Scalar::I32, ["i"; 2])];
    let used = all.into_iter().filter(|(_, own)| own.iter().any(|it| endings.contains(it)));
    used.map(|(scalar, _)| scalar).collect()
}

/// The first group of each match.
fn matches<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let Ok(regex) = Regex::new(pattern) else { return Vec::new() };
    regex.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())).collect()
}
