//! A Unix socket that only root can use, and that is removed when dropped.

use anyhow::Context;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;

pub struct Socket(PathBuf);

impl Socket {
    pub fn listen(path: PathBuf) -> anyhow::Result<(Self, UnixListenerStream)> {
        let listener = bind(&path)
            .with_context(|| format!("cannot listen on {}; check --kubelet-dir", path.display()))?;
        Ok((Self(path), UnixListenerStream::new(listener)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
