//! A plugin that claims the right version of the ABI, and has another layout.

mod foreign;

const ABI_VERSION: &str = "1.0.0";
