//! Checks the fields of a request, and gives answers and errors gRPC's form.

use holdfast_csi::v1::volume_capability::{AccessType, access_mode::Mode};
use holdfast_csi::v1::{CapacityRange, VolumeCapability};
use holdfast_disk::Error;
use std::ops::RangeInclusive;
use tonic::{Code, Response, Status};

pub type Answer<T> = Result<Response<T>, Status>;

/// The one mapping from the disk's errors to gRPC's codes.
pub fn status(error: Error) -> Status {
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

pub fn required<'a>(value: &'a str, field: &str) -> Result<&'a str, Status> {
    if value.is_empty() {
        Err(Status::invalid_argument(format!("{field} is required")))
    } else {
        Ok(value)
    }
}

/// How a caller wants to use a volume.
pub struct Access {
    pub block: bool,
    pub mode: Mode,
    pub fs_type: String,
    pub mount_flags: Vec<String>,
}

impl Access {
    /// For a new volume, which must not be promised to several nodes.
    pub fn on_one_node(capability: Option<&VolumeCapability>) -> Result<Self, Status> {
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
    pub fn of(capability: Option<&VolumeCapability>) -> Result<Self, Status> {
        let incomplete = || {
            Status::invalid_argument("a volume capability with an access type and mode is required")
        };
        let capability = capability.ok_or_else(incomplete)?;
        let mode = capability.access_mode.ok_or_else(incomplete)?.mode();
        if mode == Mode::Unknown {
            return Err(incomplete());
        }
        let access_type = capability.access_type.clone().ok_or_else(incomplete)?;
        Ok(match access_type {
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
        })
    }
}

/// The least and the most bytes that a caller accepts.
pub fn bounds(range: Option<CapacityRange>) -> Result<RangeInclusive<u64>, Status> {
    let range = range.unwrap_or_default();
    let least = u64::try_from(range.required_bytes);
    let most = u64::try_from(range.limit_bytes);
    match (least, most) {
        (Ok(least), Ok(0)) => Ok(least..=u64::MAX),
        (Ok(least), Ok(most)) if least <= most => Ok(least..=most),
        _ => Err(Status::invalid_argument(
            "the capacity range is negative or empty",
        )),
    }
}

pub fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
