//! The subcommands of `cargo xtask`.

mod lab;

use anyhow::Result;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use xtask::artifacts::{self, Artifacts, DIST_VARIABLE};
use xtask::image::Image;
use xtask::process::{Run, as_root, is_root};
use xtask::{chart, cmd, tools};

#[derive(clap::Parser)]
#[command(name = "cargo xtask", about = "Builds, tests and measures Holdfast on a real cluster")]
pub enum Task {
    /// Write the binary, the image, the chart and the plain manifests to target/dist
    Dist,
    /// Write the image's files to a folder, as the Dockerfile does
    Rootfs { folder: PathBuf },
    /// Write the chart's CRDs from the Rust types
    Generate {
        /// Change nothing, and fail if they are out of date
        #[arg(long)]
        check: bool,
    },
    /// Run `helm lint` on the chart
    Lint,
    /// Run a cluster by hand
    Lab(lab::Arguments),
}

impl Task {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Dist => Artifacts::dist().map(|dist| println!("Wrote {}", dist.folder().display())),
            Self::Rootfs { folder } => {
                let image = Image::holdfast(&Artifacts::release_binary()?)?;
                image.layers.iter().try_for_each(|layer| {
                    let bytes = layer.tar()?;
                    let mut archive = tar::Archive::new(&bytes[..]);
                    archive.set_preserve_permissions(true);
                    Ok(archive.unpack(&folder)?)
                })
            }
            Self::Generate { check: true } => chart::check(),
            Self::Generate { check: false } => chart::generate(&chart::source()),
            Self::Lint => {
                cmd!(tools::program("helm")?, "lint", "--strict", "--kube-version=1.33.0", chart::source()).show()
            }
            Self::Lab(arguments) => arguments.run(),
        }
    }
}

/// Runs this command line again as root, on what `build` made as the user. Returns only in that second run.
fn continue_as_root(build: impl FnOnce() -> Result<Artifacts>) -> Result<()> {
    let built = std::env::var_os(DIST_VARIABLE);
    if built.is_some() && is_root() {
        return Ok(());
    }
    tools::for_cluster()?;
    artifacts::lab_init()?;
    let folder = built.map_or_else(|| build().map(|built| built.folder().to_owned()), |folder| Ok(folder.into()))?;
    let mut again = as_root("env");
    again.arg(format!("{DIST_VARIABLE}={}", folder.display())).arg(std::env::current_exe()?);
    Err(again.args(std::env::args_os().skip(1)).exec().into())
}
