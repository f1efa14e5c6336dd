//! Device commands and replies. Postcard goes by position, so tuples stand for structs.

use serde::{Deserialize, Serialize};

use crate::Raw;

/// A buffer, an offset and a length.
#[derive(Serialize, Deserialize)]
pub enum Span {
    Bytes(u64, usize, usize),
}

#[derive(Serialize, Deserialize)]
pub enum Argument {
    Memory(u64),
    Null,
    Bytes(Vec<u8>),
    Local(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub program: u64,
    pub kernel: usize,
    pub dimensions: usize,
    pub global: [usize; 3],
    pub offset: [usize; 3],
    pub local: Option<[usize; 3]>,
    pub arguments: Vec<Argument>,
    pub timer: Option<u64>,
}

/// The fields of the variants that these plugins never meet are left out.
#[derive(Serialize, Deserialize)]
pub enum Command {
    Compile { id: u64, text: String, options: String },
    Load,
    CreateBuffer { id: u64, len: usize, zeroed: bool },
    CreateImage,
    ImageFormats,
    Release(u64),
    Write { to: Span, memory: u64, offset: usize },
    Read { from: Span, memory: u64, offset: usize },
    Copy,
    Fill,
    Launch(Launch),
}

/// A name, a type's name, a kind (1 is a buffer), and an element's scalar (1 is `u8`) and lanes.
pub type Parameter = (String, String, u32, Option<(u32, usize)>);

/// A name, parameters, the work-group's limit and required size, and the local memory used.
pub type Signature = (String, Vec<Parameter>, usize, Option<[usize; 3]>, u64);

#[derive(Serialize)]
pub enum Reply {
    Done,
    Queued,
    Built { binary: Vec<u8>, log: String, kernels: Vec<Signature> },
}

pub fn packed(value: impl Serialize) -> Raw<'static> {
    Raw::Bytes(postcard::to_stdvec(&value).unwrap().into())
}
