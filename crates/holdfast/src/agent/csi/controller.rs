//! CSI's Controller service, over the code that NodeVolumes use. Kubernetes never calls it; csi-sanity does.
//!
//! It changes only the volumes that it made, so that it cannot go behind the controller's back.

use super::{Access, Answer, Driver, bounds, required, signed, status};
use crate::agent::backends::pooled;
use crate::agent::state::agent::{Agent, State};
use holdfast_csi::v1::controller_service_capability::{Rpc, rpc};
use holdfast_csi::v1::*;
use holdfast_disk::{self as disk, Error, Kind, Record, Result, Stage};
use holdfast_plan::api::{FsType, NodeVolumeSpec, PoolState, PoolStatus, VolumeKind};
use holdfast_plan::base::names::digest;
use holdfast_plan::config::parameters::Parameters;
use std::collections::BTreeMap;
use tonic::{Request, Response, Status};

const DEFAULT_SIZE: u64 = 1 << 30;

#[tonic::async_trait]
impl controller_server::Controller for Driver {
    async fn create_volume(
        &self,
        request: Request<CreateVolumeRequest>,
    ) -> Answer<CreateVolumeResponse> {
        let request = request.into_inner();
        let id = format!("csi-{}", digest(&[required(&request.name, "name")?]));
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
        let range = bounds(request.capacity_range)?;
        let size = self
            .0
            .locked(&id, move |node, id| {
                create(node, id, &parameters, access.block, range)
            })
            .await?;
        Ok(Response::new(CreateVolumeResponse {
            volume: Some(Volume {
                capacity_bytes: signed(size),
                volume_id: id,
            }),
        }))
    }

    async fn delete_volume(
        &self,
        request: Request<DeleteVolumeRequest>,
    ) -> Answer<DeleteVolumeResponse> {
        let deleted = self.0.locked(
            required(&request.get_ref().volume_id, "volume_id")?,
            |node, id| match open_own(node, id) {
                Err(Error::Missing(_)) => Ok(()),
                volume => volume?
                    .begin_erase()
                    .and_then(|()| pooled::finish_erase(node, id)),
            },
        );
        deleted
            .await
            .map(|()| Response::new(DeleteVolumeResponse {}))
            .map_err(status)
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
        let block = self
            .0
            .locked(id, |node, id| {
                Ok(pooled::is_block(&node.open_volume(id)?.record))
            })
            .await
            .map_err(status)?;
        let mut response = ValidateVolumeCapabilitiesResponse::default();
        if volume_capabilities.iter().all(|wanted| {
            Access::on_one_node(Some(wanted)).is_ok_and(|access| access.block == block)
        }) {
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
        let ListVolumesRequest {
            max_entries,
            starting_token,
        } = request.into_inner();
        let most = usize::try_from(max_entries)
            .map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        let first = starting_token
            .strip_prefix("from:")
            .or(starting_token.is_empty().then_some(""));
        let first = first
            .ok_or_else(|| Status::aborted("starting_token is not one that this service gave"))?;
        let state = self.0.state();
        let mut rest = state.stock.range(first.to_string()..);
        let page = rest
            .by_ref()
            .take(if most == 0 { usize::MAX } else { most });
        let volumes = page.map(|(id, item)| Volume {
            capacity_bytes: signed(item.size),
            volume_id: id.clone(),
        });
        let entries = volumes
            .map(|volume| list_volumes_response::Entry {
                volume: Some(volume),
            })
            .collect();
        let next_token = rest
            .next()
            .map(|(id, _)| format!("from:{id}"))
            .unwrap_or_default();
        Ok(Response::new(ListVolumesResponse {
            entries,
            next_token,
        }))
    }

    async fn get_capacity(
        &self,
        request: Request<GetCapacityRequest>,
    ) -> Answer<GetCapacityResponse> {
        let parameters = parse(&request.get_ref().parameters)?;
        let left = emptiest(&self.0.state(), &parameters, false).map_or(0, |(left, ..)| left);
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
        let range = request
            .capacity_range
            .ok_or_else(|| Status::invalid_argument("capacity_range is required"))?;
        let (least, most) = bounds(Some(range))?;
        let grown = self.0.locked(id, move |node, id| {
            let mut volume = open_own(node, id).map_err(status)?;
            let image = volume.record.kind == Kind::Image;
            let kind = if image {
                VolumeKind::Image
            } else {
                VolumeKind::Directory
            };
            let size = within(Parameters::default().size_for(kind, true, least), most)?;
            pooled::grow(node, &mut volume, size).map_err(status)?;
            Ok(ControllerExpandVolumeResponse {
                capacity_bytes: signed(volume.record.size_bytes),
                node_expansion_required: image,
            })
        });
        grown.await.map(Response::new)
    }
}

fn parse(parameters: &BTreeMap<String, String>) -> Result<Parameters, Status> {
    Parameters::parse(parameters).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn within(size: u64, most: u64) -> Result<u64, Status> {
    if size <= most {
        Ok(size)
    } else {
        Err(Status::out_of_range(format!(
            "the volume would have {size} bytes"
        )))
    }
}

fn open_own(node: &Agent, id: &str) -> Result<disk::Volume> {
    let volume = node.open_volume(id)?;
    if !volume.record.description.is_null() {
        return Err(Error::NotNow(format!(
            "volume {id} belongs to a NodeVolume; change it through its claim"
        )));
    }
    Ok(volume)
}

/// The room left in the emptiest pool that suits, that pool, and the kind of volume that it would hold.
fn emptiest<'a>(
    state: &'a State,
    parameters: &Parameters,
    block: bool,
) -> Option<(u64, &'a PoolStatus, VolumeKind)> {
    let pools = state
        .survey
        .configured
        .iter()
        .filter(|pool| pool.name == parameters.pool && pool.state == PoolState::Ready);
    let offer = |pool: &'a PoolStatus| {
        let left = state
            .room(&pool.id, pool.total_bytes, pool.available_bytes)
            .left(state.pool_spec(&pool.id)?);
        Some((left, pool, parameters.kind_on(pool.quotas, block)?))
    };
    pools.filter_map(offer).max_by_key(|(left, ..)| *left)
}

fn create(
    node: &Agent,
    id: &str,
    parameters: &Parameters,
    block: bool,
    (least, most): (u64, u64),
) -> Result<u64, Status> {
    let mut volume = match open_own(node, id) {
        Err(Error::Missing(_)) => {
            let chosen = emptiest(&node.state(), parameters, block)
                .map(|(_, pool, kind)| (pool.id.clone(), kind));
            let none = || {
                Status::resource_exhausted(format!(
                    "no pool named {} is ready for such a volume",
                    parameters.pool
                ))
            };
            let (pool, kind) = chosen.ok_or_else(none)?;
            let request = if least == 0 {
                DEFAULT_SIZE.min(most)
            } else {
                least
            };
            let size_bytes = within(parameters.size_for(kind, block, request), most)?;
            let fs_type = Some(parameters.fs_type);
            let root = parameters.root;
            let spec = NodeVolumeSpec {
                kind,
                pool,
                size_bytes,
                block,
                fs_type,
                root,
                ..NodeVolumeSpec::default()
            };
            let record = pooled::new_record(node, id, &spec).map_err(status)?;
            disk::Volume {
                pool: node.open_pool(&spec.pool).map_err(status)?,
                record,
            }
        }
        other => other.map_err(status)?,
    };
    let Record {
        size_bytes, stage, ..
    } = volume.record;
    if !(least..=most).contains(&size_bytes)
        || pooled::is_block(&volume.record) != block
        || stage == Stage::Erasing
    {
        return Err(Status::already_exists(
            "a volume of that name exists with another size or mode, or is being erased",
        ));
    }
    if stage == Stage::Creating {
        pooled::create(node, &mut volume, parameters.enforce_size)
            .flatten()
            .map_err(status)?;
    }
    Ok(size_bytes)
}
