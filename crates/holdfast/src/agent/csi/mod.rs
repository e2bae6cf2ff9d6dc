//! The two sockets that the kubelet talks to: CSI, and plugin registration.

mod controller;
mod identity;
mod node;
mod registration;

use crate::agent::state::agent::Agent;
use crate::service::Readiness;
use anyhow::Context;
use holdfast_csi::v1::controller_server::ControllerServer;
use holdfast_csi::v1::identity_server::IdentityServer;
use holdfast_csi::v1::node_server::NodeServer;
use holdfast_csi::v1::volume_capability::{AccessType, access_mode::Mode};
use holdfast_csi::v1::{CapacityRange, VolumeCapability};
use holdfast_disk::Error;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Code, Response, Status};

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Driver(Arc<Agent>);

/// Serves until it fails or is dropped, and then removes its sockets, which deregisters the driver.
pub async fn serve(node: &Arc<Agent>, readiness: Readiness) -> anyhow::Result<()> {
    let (socket, calls) = Socket::listen(node.own_dir.join("csi.sock"))?;
    let driver = Driver(node.clone());
    let csi = Server::builder()
        .add_service(IdentityServer::new(driver.clone()))
        .add_service(ControllerServer::new(driver.clone()))
        .add_service(NodeServer::new(driver))
        .serve_with_incoming(calls);
    tracing::info!(socket = ?socket.0, "serving CSI");
    let csi = async { csi.await.context("cannot serve the kubelet") };
    tokio::try_join!(csi, registration::serve(node, &socket.0, readiness)).map(drop)
}

struct Socket(PathBuf);

impl Socket {
    fn listen(path: PathBuf) -> anyhow::Result<(Self, UnixListenerStream)> {
        let bind = || {
            path.parent().map(std::fs::create_dir_all).transpose()?;
            let _ = std::fs::remove_file(&path);
            let listener = tokio::net::UnixListener::bind(&path)?;
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600))
                .map(|()| listener)
        };
        let listener = bind()
            .with_context(|| format!("cannot listen on {}; check --kubelet-dir", path.display()))?;
        Ok((Self(path), UnixListenerStream::new(listener)))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// The one mapping from the disk's errors to gRPC's codes.
fn status(error: Error) -> Status {
    let code = match error {
        Error::Io { .. } => Code::Internal,
        Error::Invalid(_) => Code::InvalidArgument,
        Error::Conflict(_) => Code::AlreadyExists,
        Error::Missing(_) => Code::NotFound,
        Error::NoRoom(_) => Code::ResourceExhausted,
        // Not Unavailable, after which the kubelet would assume that the volume might be mounted.
        Error::Offline(_) | Error::Damaged(_) | Error::NotNow(_) => Code::FailedPrecondition,
    };
    Status::new(code, error.to_string())
}

fn required<'a>(value: &'a str, field: &str) -> Result<&'a str, Status> {
    if value.is_empty() {
        Err(Status::invalid_argument(format!("{field} is required")))
    } else {
        Ok(value)
    }
}

/// How a caller wants to use a volume.
struct Access {
    block: bool,
    mode: Mode,
    fs_type: String,
    mount_flags: Vec<String>,
}

impl Access {
    /// For a new volume, which must not be promised to several nodes.
    fn on_one_node(capability: Option<&VolumeCapability>) -> Result<Self, Status> {
        let access = Self::of(capability)?;
        match access.mode {
            Mode::MultiNodeReaderOnly
            | Mode::MultiNodeSingleWriter
            | Mode::MultiNodeMultiWriter => Err(Status::invalid_argument(
                "a volume lives on one node; use ReadWriteOnce or ReadWriteOncePod",
            )),
            _ => Ok(access),
        }
    }

    /// The PV of an adopted hostpath class may have any mode. Its affinity keeps its pods on this node.
    fn of(capability: Option<&VolumeCapability>) -> Result<Self, Status> {
        let incomplete = || {
            Status::invalid_argument("a volume capability with an access type and mode is required")
        };
        let capability = capability.ok_or_else(incomplete)?;
        let mode = capability
            .access_mode
            .map(|access| access.mode())
            .filter(|mode| *mode != Mode::Unknown)
            .ok_or_else(incomplete)?;
        Ok(
            match capability.access_type.clone().ok_or_else(incomplete)? {
                AccessType::Block(_) => Self {
                    block: true,
                    mode,
                    fs_type: String::new(),
                    mount_flags: Vec::new(),
                },
                AccessType::Mount(mount) => Self {
                    block: false,
                    mode,
                    fs_type: mount.fs_type,
                    mount_flags: mount.mount_flags,
                },
            },
        )
    }
}

/// The least and the most bytes that a caller accepts.
fn bounds(range: Option<CapacityRange>) -> Result<(u64, u64), Status> {
    let range = range.unwrap_or_default();
    match (
        u64::try_from(range.required_bytes),
        u64::try_from(range.limit_bytes),
    ) {
        (Ok(least), Ok(0)) => Ok((least, u64::MAX)),
        (Ok(least), Ok(most)) if least <= most => Ok((least, most)),
        _ => Err(Status::invalid_argument(
            "the capacity range is negative or empty",
        )),
    }
}

fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
