//! The plugin's archive, and the manifest with which krew installs it.

use crate::cmd;
use crate::process::Run;
use crate::workspace;
use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::fs;
use std::path::Path;

/// The address of the folder that will serve the archive.
const URL_VARIABLE: &str = "HOLDFAST_RELEASE_URL";
const BINARY: &str = "kubectl-holdfast";

/// Writes both under `dist/krew`, from the binary in `dist`.
pub fn package(dist: &Path) -> Result<()> {
    let folder = dist.join("krew");
    fs::create_dir_all(&folder)?;
    let arch = std::env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    let archive = format!("{BINARY}-linux-{arch}.tar.gz");
    cmd!(
        "tar",
        "-czf",
        folder.join(&archive),
        "-C",
        dist,
        BINARY,
        "-C",
        workspace::root(),
        "LICENSE"
    )
    .read()?;
    let url =
        std::env::var(URL_VARIABLE).unwrap_or_else(|_| format!("file://{}", folder.display()));
    let manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "holdfast"},
        "spec": {
            "version": concat!("v", env!("CARGO_PKG_VERSION")),
            "shortDescription": "Wait for volume claims and say why one is stuck",
            "description": "Waits for any provisioner's PersistentVolumeClaims, explains those that cannot bind, \
                            and looks after Holdfast's node-local volumes.",
            "platforms": [{
                "selector": {"matchLabels": {"os": "linux", "arch": arch}},
                "uri": format!("{}/{archive}", url.trim_end_matches('/')),
                "sha256": format!("{:x}", Sha256::digest(fs::read(folder.join(&archive))?)),
                "bin": BINARY,
            }],
        },
    });
    Ok(fs::write(
        folder.join("holdfast.yaml"),
        serde_saphyr::to_string(&manifest)?,
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_matches_its_archive() -> Result<()> {
        let dist = tempfile::tempdir()?;
        fs::write(dist.path().join(BINARY), "program")?;
        package(dist.path())?;
        let folder = dist.path().join("krew");
        let manifest: serde_json::Value =
            serde_saphyr::from_str(&fs::read_to_string(folder.join("holdfast.yaml"))?)?;
        let field = |name: &str| crate::objects::text(&manifest["spec"]["platforms"][0][name]);
        let archive = folder.join(field("uri").rsplit('/').next().unwrap_or_default());
        assert_eq!(cmd!("sha256sum", archive).read()?[..64], *field("sha256"));
        assert_eq!(
            cmd!("tar", "-xOf", archive, field("bin")).read()?,
            "program"
        );
        Ok(())
    }
}
