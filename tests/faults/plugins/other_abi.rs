//! A plugin built for a later major version of the ABI.

mod foreign;

const ABI_VERSION: &str = "2.0.0";
