//! Stops a build for an unsupported platform with one line, before the compiler buries it in others.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if !matches!(std::env::var("CARGO_CFG_TARGET_OS").as_deref(), Ok("linux" | "macos")) {
        println!("cargo::error=tenure runs on Linux and macOS only; on Windows, use WSL");
    }
}
