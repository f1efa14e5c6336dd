//! Names the library for the dynamic linker.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Its threads may outlive a `dlclose`, so it is never unloaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgpuhost.so.1,-z,nodelete");
    }
}
