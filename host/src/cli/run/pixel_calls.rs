//! Finds out from a program's text whether a kernel takes an image's pixels as floats or as
//! integers.
//!
//! No driver tells, and the wrong guess gives a wrong picture without an error. The text is
//! evidence and no proof, since macros and included files can hide a call.

use std::path::PathBuf;

use gpuhost::Scalar;
use regex_lite::Regex;

/// Each type as which a kernel can take pixels, with the endings of the functions that do so, as in
/// `read_imagef`.
const ENDINGS: [(Scalar, &[&str]); 3] =
    [(Scalar::F32, &["f", "h"]), (Scalar::U32, &["ui"]), (Scalar::I32, &["i"])];

/// The texts that are searched for calls such as `read_imagef`.
pub struct PixelCalls {
    /// The whole program, without its comments.
    program: String,
    /// The part of it from the kernel's name to the next kernel.
    kernel: String,
}

/// Which of an image's functions are looked for.
#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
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
    /// The program has no such call.
    None,
}

impl PixelCalls {
    /// Reads the program's files, strips their comments, and cuts out the text of `kernel`. A file
    /// that cannot be read is left out, and only gives no evidence.
    pub fn new(files: &[PathBuf], kernel: &str) -> Self {
        // A pipe cannot be read a second time, so it is left out.
        let files = files.iter().filter(|file| file.is_file());
        let bytes: Vec<u8> = files.filter_map(|file| std::fs::read(file).ok()).flatten().collect();
        let mut program = String::from_utf8_lossy(&bytes).into_owned();
        if let Ok(comment) = Regex::new(r"//[^\n]*|(?s:/\*.*?\*/)") {
            program = comment.replace_all(&program, " ").into();
        }

        // Take all from `void NAME(` up to the next `kernel` or `__kernel`, or to the end.
        let kernel_pattern =
            format!(r"(?s)\bvoid\s+{}\s*\((.*?)(?:\b_*kernel\b|$)", regex_lite::escape(kernel));
        let kernel = first_groups(&kernel_pattern, &program).concat();
        PixelCalls { program, kernel }
    }

    /// What the program's calls say of how the image of this name is read, or written.
    pub fn evidence(&self, access: Access, image: &str) -> Evidence {
        let verb = match access {
            Access::Read => "read",
            Access::Write => "write",
        };
        let any_call = format!(r"\b{verb}_image(f|h|ui|i)\s*\(");
        // The image is a call's first argument.
        let call_on_image = format!(r"{any_call}\s*{}\b", regex_lite::escape(image));

        let types_on_image = types_of_calls(&call_on_image, &self.kernel);
        let types_in_program = types_of_calls(&any_call, &self.program);
        match (&types_on_image[..], &types_in_program[..]) {
            (&[only], _) => Evidence::Direct(only),
            ([], &[only]) => Evidence::Indirect(only),
            ([], []) => Evidence::None,
            _ => Evidence::Mixed,
        }
    }
}

/// The pixel types of the calls in `text` that match `pattern`, each type once. The pattern's first
/// group must capture the ending of the function's name, such as the `f` of `read_imagef`.
fn types_of_calls(pattern: &str, text: &str) -> Vec<Scalar> {
    let found = first_groups(pattern, text);
    let mut types = Vec::new();
    for (scalar, endings) in ENDINGS {
        if endings.iter().any(|ending| found.contains(ending)) {
            types.push(scalar);
        }
    }
    types
}

/// What the first group of the regular expression `pattern` captures, in each of its matches.
fn first_groups<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let Ok(regex) = Regex::new(pattern) else { return Vec::new() };
    regex.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())).collect()
}
