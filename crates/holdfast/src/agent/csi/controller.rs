//! CSI's Controller service, over the code that NodeVolumes use. Kubernetes never calls it; csi-sanity does.
//!
//! It changes only the volumes that it made, so that it cannot go behind the controller's back.

use super::wire::{Access, Answer, bounds, required, signed, status};
use crate::agent::backends::Backend;
use crate::agent::backends::pooled::{Pooled, kind_of};
use crate::agent::state::{Locks, Pools};
use holdfast_csi::v1::controller_service_capability::{Rpc, rpc};
use holdfast_csi::v1::*;
use holdfast_disk::{self as disk, Error, Result, Stage};
use holdfast_plan::api::{FsType, NodeVolumeSpec, PoolState, PoolStatus, VolumeKind};
use holdfast_plan::base::names::digest;
use holdfast_plan::config::parameters::Parameters;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use tonic::{Request, Response, Status};

const DEFAULT_SIZE: u64 = 1 << 30;

#[derive(Clone)]
pub struct ControllerService {
    pub pools: Arc<Pools>,
    pub locks: Arc<Locks>,
    pub pooled: Arc<Pooled>,
}

struct Wanted {
    parameters: Parameters,
    block: bool,
    sizes: RangeInclusive<u64>,
}

/// A pool that suits, and the kind of volume that it would hold.
struct Candidate {
    pool: String,
    kind: VolumeKind,
    room_left: u64,
}

#[tonic::async_trait]
impl controller_server::Controller for ControllerService {
    async fn create_volume(
        &self,
        request: Request<CreateVolumeRequest>,
    ) -> Answer<CreateVolumeResponse> {
        let request = request.into_inner();
        let id = format!("csi-{}", digest(&[required(&request.name, "name")?]));
        let wanted = Wanted::of(&request)?;
        let size = self
            .locks
            .run(self, &id, move |service, id| service.create(id, &wanted))
            .await?;
        let volume = Some(Volume {
            capacity_bytes: signed(size),
            volume_id: id,
        });
        Ok(Response::new(CreateVolumeResponse { volume }))
    }

    async fn delete_volume(
        &self,
        request: Request<DeleteVolumeRequest>,
    ) -> Answer<DeleteVolumeResponse> {
        let id = required(&request.get_ref().volume_id, "volume_id")?;
        let deleted = self.locks.run(self, id, Self::delete).await;
        deleted.map_err(status)?;
        Ok(Response::new(DeleteVolumeResponse {}))
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Answer<ValidateVolumeCapabilitiesResponse> {
        let ValidateVolumeCapabilitiesRequest {
            volume_id,
            volume_capabilities,
        } = request.into_inner();
        let id = required(&volume_id, "volume_id")?;
        if volume_capabilities.is_empty() {
            return Err(Status::invalid_argument("volume_capabilities is required"));
        }
        let block = self.locks.run(self, id, Self::is_block).await;
        let block = block.map_err(status)?;
        let suits = |wanted| Access::on_one_node(Some(wanted)).is_ok_and(|it| it.block == block);
        let mut response = ValidateVolumeCapabilitiesResponse::default();
        if volume_capabilities.iter().all(suits) {
            response.confirmed = Some(validate_volume_capabilities_response::Confirmed {
                volume_capabilities,
            });
        } else {
            response.message = "a volume serves one node, in the mode that it was made with".into();
        }
        Ok(Response::new(response))
    }

    async fn list_volumes(
        &self,
        request: Request<ListVolumesRequest>,
    ) -> Answer<ListVolumesResponse> {
        let request = request.into_inner();
        let most = match usize::try_from(request.max_entries) {
            Ok(0) => usize::MAX,
            Ok(most) => most,
            Err(_) => return Err(Status::invalid_argument("max_entries is negative")),
        };
        let first = match request.starting_token.strip_prefix("from:") {
            Some(first) => first,
            None if request.starting_token.is_empty() => "",
            None => {
                return Err(Status::aborted(
                    "starting_token is not one that this service gave",
                ));
            }
        };
        let mut rest = self.pools.allocations(|id, _| id >= first).into_iter();
        let mut response = ListVolumesResponse::default();
        for (volume_id, allocation) in rest.by_ref().take(most) {
            let volume = Some(Volume {
                capacity_bytes: signed(allocation.size),
                volume_id,
            });
            response
                .entries
                .push(list_volumes_response::Entry { volume });
        }
        if let Some((id, _)) = rest.next() {
            response.next_token = format!("from:{id}");
        }
        Ok(Response::new(response))
    }

    async fn get_capacity(
        &self,
        request: Request<GetCapacityRequest>,
    ) -> Answer<GetCapacityResponse> {
        let parameters = parse(&request.get_ref().parameters)?;
        let left = self
            .emptiest(&parameters, false)
            .map_or(0, |it| it.room_left);
        Ok(Response::new(GetCapacityResponse {
            available_capacity: signed(left),
        }))
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Answer<ControllerGetCapabilitiesResponse> {
        use rpc::Type::*;
        let kinds = [
            CreateDeleteVolume,
            ListVolumes,
            GetCapacity,
            ExpandVolume,
            SingleNodeMultiWriter,
        ];
        let capabilities = kinds
            .map(|kind| ControllerServiceCapability {
                rpc: Some(Rpc {
                    r#type: kind.into(),
                }),
            })
            .into();
        Ok(Response::new(ControllerGetCapabilitiesResponse {
            capabilities,
        }))
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandVolumeRequest>,
    ) -> Answer<ControllerExpandVolumeResponse> {
        let request = request.into_inner();
        let id = required(&request.volume_id, "volume_id")?;
        if request.capacity_range.is_none() {
            return Err(Status::invalid_argument("capacity_range is required"));
        }
        let sizes = bounds(request.capacity_range)?;
        let grown = self
            .locks
            .run(self, id, move |service, id| service.grow(id, &sizes));
        grown.await.map(Response::new)
    }
}

impl ControllerService {
    fn open_own(&self, id: &str) -> Result<disk::Volume> {
        let volume = self.pools.open_volume(id)?;
        if !volume.record.description.is_null() {
            return Err(Error::NotNow(format!(
                "volume {id} belongs to a NodeVolume; change it through its claim"
            )));
        }
        Ok(volume)
    }

    fn is_block(&self, id: &str) -> Result<bool> {
        Ok(self.pools.open_volume(id)?.record.is_block())
    }

    fn emptiest(&self, parameters: &Parameters, block: bool) -> Option<Candidate> {
        let consider = |pool: PoolStatus| {
            Some(Candidate {
                room_left: self.pools.room_left(&pool)?,
                kind: parameters.kind_on(pool.quotas, block)?,
                pool: pool.id,
            })
        };
        let pools = self.pools.scan().configured.into_iter();
        pools
            .filter(|pool| pool.name == parameters.pool && pool.state == PoolState::Ready)
            .filter(|pool| pool.failing().is_none())
            .filter_map(consider)
            .max_by_key(|candidate| candidate.room_left)
    }

    /// Gives the volume's size.
    fn create(&self, id: &str, wanted: &Wanted) -> Result<u64, Status> {
        let mut volume = match self.open_own(id) {
            Err(Error::Missing(_)) => self.place(id, wanted)?,
            other => other.map_err(status)?,
        };
        let record = &volume.record;
        let suits = wanted.sizes.contains(&record.size_bytes) && record.is_block() == wanted.block;
        if !suits || record.stage == Stage::Erasing {
            return Err(Status::already_exists(
                "a volume of that name exists with another size or mode, or is being erased",
            ));
        }
        if record.stage == Stage::Creating {
            let created = self
                .pooled
                .create(&mut volume, wanted.parameters.enforce_size);
            created.map_err(|error| status(error.into_cause()))?;
        }
        Ok(volume.record.size_bytes)
    }

    /// A volume that is yet to be made, in the emptiest pool.
    fn place(&self, id: &str, wanted: &Wanted) -> Result<disk::Volume, Status> {
        let parameters = &wanted.parameters;
        let Some(Candidate { pool, kind, .. }) = self.emptiest(parameters, wanted.block) else {
            return Err(Status::resource_exhausted(format!(
                "no pool named {} is ready for such a volume",
                parameters.pool
            )));
        };
        let requested = match *wanted.sizes.start() {
            0 => DEFAULT_SIZE.min(*wanted.sizes.end()),
            least => least,
        };
        let size_bytes = parameters.size_for(kind, wanted.block, requested);
        check_limit(size_bytes, &wanted.sizes)?;
        let spec = NodeVolumeSpec {
            kind,
            pool,
            size_bytes,
            block: wanted.block,
            fs_type: Some(parameters.fs_type),
            root: parameters.root,
            ..NodeVolumeSpec::default()
        };
        let record = self.pooled.new_record(id, &spec).map_err(status)?;
        let pool = self.pools.open(&spec.pool).map_err(status)?;
        Ok(disk::Volume { pool, record })
    }

    fn delete(&self, id: &str) -> Result<()> {
        match self.open_own(id) {
            Err(Error::Missing(_)) => return Ok(()),
            volume => volume?.begin_erase()?,
        }
        self.pooled.finish_erase(id)
    }

    fn grow(
        &self,
        id: &str,
        sizes: &RangeInclusive<u64>,
    ) -> Result<ControllerExpandVolumeResponse, Status> {
        let mut volume = self.open_own(id).map_err(status)?;
        let size = Parameters::default().size_for(kind_of(&volume.record), true, *sizes.start());
        check_limit(size, sizes)?;
        self.pooled.grow(&mut volume, size).map_err(status)?;
        Ok(ControllerExpandVolumeResponse {
            capacity_bytes: signed(volume.record.size_bytes),
            node_expansion_required: volume.traits().has_own_device,
        })
    }
}

impl Wanted {
    fn of(request: &CreateVolumeRequest) -> Result<Self, Status> {
        let access = Access::on_one_node(request.volume_capabilities.first())?;
        for other in &request.volume_capabilities {
            if Access::on_one_node(Some(other))?.block != access.block {
                return Err(Status::invalid_argument(
                    "a volume is a block device or a filesystem, not both",
                ));
            }
        }
        if request.volume_content_source.is_some() || !request.mutable_parameters.is_empty() {
            return Err(Status::invalid_argument(
                "this service takes no content source and no mutable parameters",
            ));
        }
        let mut parameters = parse(&request.parameters)?;
        if access.fs_type == FsType::Xfs.as_str() {
            parameters.fs_type = FsType::Xfs;
        }
        Ok(Self {
            parameters,
            block: access.block,
            sizes: bounds(request.capacity_range)?,
        })
    }
}

fn parse(parameters: &BTreeMap<String, String>) -> Result<Parameters, Status> {
    Parameters::parse(parameters).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn check_limit(size: u64, sizes: &RangeInclusive<u64>) -> Result<(), Status> {
    if size > *sizes.end() {
        return Err(Status::out_of_range(format!(
            "the volume would have {size} bytes"
        )));
    }
    Ok(())
}
