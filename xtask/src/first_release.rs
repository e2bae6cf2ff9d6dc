//! Holdfast's first release, built from this repository's history. Every later version must upgrade from it.

use crate::artifacts::{Artifacts, BINARY};
use crate::image::Image;
use crate::process::Run;
use crate::{cmd, workspace};
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

const COMMIT: &str = "7ba28f6e472f667010210ea36d8f2e1e7ef99323";
/// The tag of its image, which differs from the present image's so that a node can hold both.
pub const TAG: &str = "7ba28f6";
const IMAGE: &str = "first-release-image.tar";
const CHART: &str = "chart";

fn folder() -> PathBuf {
    workspace::tools().with_extension("releases").join(TAG)
}

/// The folder of its chart, which is there once [`artifacts`] has returned.
pub fn chart() -> PathBuf {
    folder().join(CHART)
}

/// Its debug binary, image and chart. The first call on a machine builds them.
pub fn artifacts() -> Result<Artifacts> {
    let folder = folder();
    if !folder.exists() {
        build_once(&folder)?;
    }
    Ok(Artifacts {
        binary: folder.join(BINARY),
        image: folder.join(IMAGE),
        chart: Some(chart()),
    })
}

fn build_once(folder: &Path) -> Result<()> {
    let releases = folder.parent().context("the release has no folder")?;
    fs::create_dir_all(releases)?;
    let lock = File::open(releases)?;
    lock.lock()?;
    if folder.exists() {
        return Ok(());
    }
    // Only the holder of the lock works here, so whatever it finds is from a run that was cut short.
    let work = releases.join("work");
    cmd!("rm", "-rf", work).read()?;
    let source = work.join("source");
    let target = work.join("target");
    let built = work.join("built");
    for made in [&source, &target, &built] {
        fs::create_dir_all(made)?;
    }

    let archive = work.join("source.tar");
    export(workspace::root(), &archive)?;
    eprintln!("Building the first release into {}", folder.display());
    copy_dependencies(&target)?;
    // With --touch the sources are newer than anything copied, so Cargo builds the release's own crates afresh.
    cmd!(
        "tar",
        "--touch",
        "--no-same-owner",
        "-xf",
        archive,
        "-C",
        source
    )
    .read()?;
    let mut cargo = workspace::cargo();
    cargo
        .args(["build", "--locked", "--bin", BINARY])
        .current_dir(&source);
    cargo
        .env("CARGO_TARGET_DIR", &target)
        .env("CARGO_BUILD_BUILD_DIR", &target);
    cargo.read()?;

    fs::copy(target.join("debug").join(BINARY), built.join(BINARY))?;
    fs::rename(source.join("charts/holdfast"), built.join(CHART))?;
    let mut image = Image::holdfast(&built.join(BINARY))?;
    image.name = format!("docker.io/library/holdfast:{TAG}");
    image.write(&built.join(IMAGE))?;
    fs::rename(built, folder)?;
    Ok(fs::remove_dir_all(work)?)
}

/// Writes the release's source as a tar archive.
fn export(repository: &Path, archive: &Path) -> Result<()> {
    let git = || -> Command { cmd!("git", "-C", repository) };
    let lookup = git().args(["cat-file", "-e", COMMIT]).outcome()?;
    ensure!(
        lookup.code == 0,
        "the first release is built from commit {TAG}, which {} lacks. In a shallow clone, run `git fetch --unshallow`. {}",
        repository.display(),
        lookup.stderr
    );
    git()
        .args(["archive", COMMIT, "--output"])
        .arg(archive)
        .read()?;
    Ok(())
}

/// Saves building the dependencies that have not changed. The checkout's own target folder will not do, as Cargo
/// would take the release's crates for the checkout's and overwrite them.
fn copy_dependencies(target: &Path) -> Result<()> {
    let ours = workspace::target().join("debug");
    // Cargo holds this lock while it builds.
    let Ok(lock) = File::open(ours.join(".cargo-lock")) else {
        return Ok(());
    };
    lock.lock()?;
    let theirs = target.join("debug");
    fs::create_dir(&theirs)?;
    for part in [".fingerprint", "build", "deps"] {
        let part = ours.join(part);
        if part.exists() {
            cmd!("cp", "-a", "--reflink=auto", part, theirs).read()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_without_the_commit_is_told_how_to_get_it() -> Result<()> {
        let clone = tempfile::tempdir()?;
        cmd!("git", "init", clone.path()).read()?;
        let error = export(clone.path(), &clone.path().join("source.tar")).unwrap_err();
        assert!(
            error.to_string().contains("git fetch --unshallow"),
            "{error}"
        );
        Ok(())
    }
}
