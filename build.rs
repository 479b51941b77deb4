//! Refuses an unsupported platform in one line, and lays the command out to start quickly.

use std::env::var;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=startup.ld");
    let is = |name, value| var(name).is_ok_and(|found| found == value);
    if !is("CARGO_CFG_TARGET_OS", "linux") && !is("CARGO_CFG_TARGET_OS", "macos") {
        println!("cargo::error=tenure runs on Linux and macOS only; on Windows, use WSL");
    } else if is("CARGO_CFG_TARGET_OS", "linux")
        && is("CARGO_FEATURE_CLI", "1")
        && is("PROFILE", "release")
    {
        let script = format!("-T{}/startup.ld", var("CARGO_MANIFEST_DIR").unwrap_or_default());
        if links_with(&script) == Some(true) {
            println!("cargo::rustc-link-arg-bins={script}");
        }
    }
}

/// Tries `argument` on an empty program. GNU ld and lld take the script, but gold and mold do not.
fn links_with(argument: &str) -> Option<bool> {
    let folder = var("OUT_DIR").ok()?;
    let source = Path::new(&folder).join("empty.rs");
    std::fs::write(&source, "fn main() {}").ok()?;
    let mut rustc = Command::new(var("RUSTC").ok()?);
    rustc.arg(source).args(["--out-dir", &folder, "--target", &var("TARGET").ok()?]);
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Some(rustc.arg(format!("-Clink-arg={argument}")).output().ok()?.status.success())
}
