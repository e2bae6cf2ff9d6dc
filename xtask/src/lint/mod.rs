//! The rules on the code's shape that Clippy cannot check.

mod circles;
mod imports;
mod layers;
mod modules;
mod packed;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};
use layers::Layers;
use modules::Crate;
use std::fs;
use std::path::{Path, PathBuf};

/// A layer may import those before it. Modules that share a layer are joined by commas.
const LAYERS: &[Layers] = &[
    Layers {
        package: "crates/plan",
        module: "",
        order: "base < api < config < agent < model < engine < rules < planners < diagnosis, gauges",
        forbidden: &[("diagnosis", "planners")],
        independent: &["planners"],
    },
    Layers {
        package: "crates/disk",
        module: "",
        order: "os < drive, pool < whole_disk < volume < point_in_time, lease",
        forbidden: &[],
        independent: &[],
    },
    Layers {
        package: "crates/holdfast",
        module: "agent",
        order: "state < backends < transfer < loops < csi < metrics",
        forbidden: &[],
        independent: &[],
    },
];

/// Every breach in the workspace at `root`, each as a message that names its file and line.
pub fn check(root: &Path) -> Result<Vec<String>> {
    let packages = packages(root)?;
    for layers in LAYERS {
        let is_known = packages.contains(&layers.package.into());
        ensure!(
            is_known,
            "the table of layers names {}, which is no package",
            layers.package
        );
    }
    let read = |file: &Path| fs::read_to_string(root.join(file)).ok();
    let mut problems = Vec::new();
    for package in &packages {
        for file in ["src/lib.rs", "src/main.rs"].map(|file| package.join(file)) {
            if root.join(&file).exists() {
                problems.extend(check_imports(&Crate::load(&file, &read)?, package, LAYERS));
            }
        }
        for file in rust_files(root, package)? {
            let source = fs::read_to_string(root.join(&file))?;
            problems.extend(packed::check(&file, &source)?);
        }
    }
    Ok(problems)
}

fn check_imports(krate: &Crate, package: &Path, table: &[Layers]) -> Vec<String> {
    let imports = imports::of(krate);
    let mut problems = circles::check(&imports);
    for layers in table {
        if package == Path::new(layers.package) {
            problems.extend(layers.check(krate, &imports));
        }
    }
    problems
}

fn packages(root: &Path) -> Result<Vec<PathBuf>> {
    let mut packages = entries(root, Path::new("crates"))?;
    packages.extend(["e2e".into(), "xtask".into()]);
    packages.retain(|package| root.join(package).join("Cargo.toml").exists());
    Ok(packages)
}

fn rust_files(root: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in entries(root, folder)? {
        if root.join(&entry).is_dir() {
            files.extend(rust_files(root, &entry)?);
        } else if entry.extension().is_some_and(|ending| ending == "rs") {
            files.push(entry);
        }
    }
    Ok(files)
}

/// A folder's entries in order, relative to `root` as the folder is.
fn entries(root: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(root.join(folder));
    let mut entries = Vec::new();
    for entry in listing.with_context(|| format!("cannot list {}", folder.display()))? {
        entries.push(folder.join(entry?.file_name()));
    }
    entries.sort();
    Ok(entries)
}
