//! Installing straight from the repository.

use std::path::{Path, PathBuf};

/// The manifests that `cargo install --git` finds. It passes over hidden folders, and a clone has no
/// build output.
fn manifests(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_output = entry.file_name() == "target" || entry.path().join("CACHEDIR.TAG").exists();
        if entry.file_name() == "Cargo.toml" {
            found.push(entry.path());
        } else if entry.file_type().unwrap().is_dir() && !is_hidden && !is_output {
            found.extend(manifests(&entry.path()));
        }
    }
    found
}

/// With a second package that has a binary, such as the fuzzer's, cargo refuses to choose.
#[test]
fn cargo_install_from_git_finds_only_one_package() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert_eq!(manifests(root), [root.join("Cargo.toml")]);
}
