//! A real S3 server, and the real restic to judge what it holds.

use crate::{cmd, tools, wait};
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub const BUCKET: &str = "backups";
pub const ACCESS_KEY: &str = "lab-access-key";
pub const SECRET_KEY: &str = "lab-secret-key";

/// MinIO with one bucket. It is killed when this is dropped.
pub struct S3Server {
    folder: PathBuf,
    address: SocketAddr,
    child: Option<Child>,
}

impl S3Server {
    /// Listens on a free port of one of this machine's addresses, and keeps its data and `minio.log` in `folder`. It
    /// speaks TLS if `folder/certs` holds `public.crt` and `private.key`.
    pub fn start(folder: &Path, ip: IpAddr) -> Result<Self> {
        fs::create_dir_all(folder.join("data").join(BUCKET))?;
        let mut server = Self {
            folder: folder.to_owned(),
            address: TcpListener::bind((ip, 0))?.local_addr()?,
            child: None,
        };
        server.restart()?;
        Ok(server)
    }

    pub fn endpoint(&self) -> String {
        let scheme = if self.has_tls() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// What `restic -r` takes for this path in the bucket.
    pub fn repository(&self, path: &str) -> String {
        format!("s3:{}/{BUCKET}/{path}", self.endpoint())
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }

    /// On the same port, with the same data. Over TLS it may still answer 503 for a moment.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let log_path = self.folder.join("minio.log");
        let log = File::options().create(true).append(true).open(&log_path)?;
        let child = cmd!(tools::minio()?, "server", self.folder.join("data"))
            .args(["--quiet", "--address", &self.address.to_string()])
            .arg("--certs-dir")
            .arg(self.folder.join("certs"))
            .env_clear()
            .env("HOME", &self.folder)
            .env("MINIO_ROOT_USER", ACCESS_KEY)
            .env("MINIO_ROOT_PASSWORD", SECRET_KEY)
            .env("MINIO_BROWSER", "off")
            .env("MINIO_UPDATE", "off")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot start minio")?;
        self.child = Some(child);
        wait::until("the S3 server", || self.check_ready())
            .with_context(|| fs::read_to_string(&log_path).unwrap_or_default())
    }

    fn has_tls(&self) -> bool {
        self.folder.join("certs/public.crt").exists()
    }

    fn check_ready(&self) -> Result<()> {
        let mut stream = TcpStream::connect(self.address)?;
        if self.has_tls() {
            return Ok(());
        }
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        stream.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: lab\r\n\r\n")?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        ensure!(answer.split(' ').nth(1) == Some("200"), "{answer}");
        Ok(())
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// restic, for a folder or a repository on an [`S3Server`]. It takes no lock, so it leaves nothing there.
pub fn restic(repository: &str, password: &str) -> Result<Command> {
    let mut command = cmd!(tools::restic()?, "--no-cache", "--no-lock");
    command
        .env_clear()
        .env("RESTIC_REPOSITORY", repository)
        .env("RESTIC_PASSWORD", password)
        .env("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        .env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    Ok(command)
}
