//! CSI's Node service. There is no staging: each pod's path gets a mount of its own.

use super::{Access, Answer, Driver, bounds, required, signed, status};
use crate::agent::backends::{pooled, whole_disk};
use crate::agent::loops::usage;
use crate::agent::state::agent::Agent;
use crate::agent::transfer;
use holdfast_csi::v1::node_service_capability::{Rpc, rpc};
use holdfast_csi::v1::volume_capability::access_mode::Mode;
use holdfast_csi::v1::volume_usage::Unit;
use holdfast_csi::v1::*;
use holdfast_disk::mount::{self, MountOptions};
use holdfast_disk::{Error, Result, Usage};
use holdfast_plan::agent::volume::forbids_mount;
use std::path::{Path, PathBuf};
use tonic::{Request, Response, Status};

#[tonic::async_trait]
impl node_server::Node for Driver {
    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Answer<NodePublishVolumeResponse> {
        let request = request.into_inner();
        let id = required(&request.volume_id, "volume_id")?;
        let target = PathBuf::from(required(&request.target_path, "target_path")?);
        let access = Access::of(request.volume_capability.as_ref())?;
        let options = MountOptions::parse(
            &access.mount_flags,
            request.readonly
                || matches!(
                    access.mode,
                    Mode::SingleNodeReaderOnly | Mode::MultiNodeReaderOnly
                ),
        );
        let published = self.0.locked(id, move |node, id| {
            let published = publish(node, id, &target, &access, &options);
            conclude(node, id, "publish", &target, published)
        });
        published
            .await
            .map(|()| Response::new(NodePublishVolumeResponse {}))
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Answer<NodeUnpublishVolumeResponse> {
        let request = request.into_inner();
        let id = required(&request.volume_id, "volume_id")?;
        let target = PathBuf::from(required(&request.target_path, "target_path")?);
        let unpublished = self.0.locked(id, move |node, id| {
            // A pod must be able to go even if its pool has.
            let unpublished = node.open_volume(id).map_or_else(
                |_| mount::unmount(&target),
                |volume| volume.unpublish(&target),
            );
            node.change_item(id, |item| (item.published, item.tended) = (false, false));
            conclude(node, id, "unpublish", &target, unpublished)
        });
        unpublished
            .await
            .map(|()| Response::new(NodeUnpublishVolumeResponse {}))
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<NodeGetVolumeStatsRequest>,
    ) -> Answer<NodeGetVolumeStatsResponse> {
        let request = request.into_inner();
        let id = required(&request.volume_id, "volume_id")?;
        let path = PathBuf::from(required(&request.volume_path, "volume_path")?);
        let usage = self
            .0
            .locked(id, move |node, id| figures(node, id, &path))
            .await
            .map_err(status)?;
        Ok(Response::new(NodeGetVolumeStatsResponse { usage }))
    }

    async fn node_expand_volume(
        &self,
        request: Request<NodeExpandVolumeRequest>,
    ) -> Answer<NodeExpandVolumeResponse> {
        let request = request.into_inner();
        let id = required(&request.volume_id, "volume_id")?;
        let path = PathBuf::from(required(&request.volume_path, "volume_path")?);
        let (least, _) = bounds(request.capacity_range)?;
        let expanded = self.0.locked(id, move |node, id| {
            conclude(node, id, "expand", &path, expand(node, id, least))
        });
        expanded.await.map(|size| {
            Response::new(NodeExpandVolumeResponse {
                capacity_bytes: signed(size),
            })
        })
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> Answer<NodeGetCapabilitiesResponse> {
        let kinds = [
            rpc::Type::GetVolumeStats,
            rpc::Type::ExpandVolume,
            rpc::Type::SingleNodeMultiWriter,
        ];
        let capabilities = kinds
            .map(|kind| NodeServiceCapability {
                rpc: Some(Rpc {
                    r#type: kind.into(),
                }),
            })
            .into();
        Ok(Response::new(NodeGetCapabilitiesResponse { capabilities }))
    }

    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Answer<NodeGetInfoResponse> {
        // The kubelet takes ids of at most 192 bytes, and a Node's name may be longer. Nothing reads it back.
        let name = &self.0.name;
        Ok(Response::new(NodeGetInfoResponse {
            node_id: name[..name.floor_char_boundary(192)].into(),
        }))
    }
}

fn conclude<T>(
    node: &Agent,
    id: &str,
    operation: &'static str,
    path: &Path,
    result: Result<T>,
) -> Result<T, Status> {
    node.operations.count(operation, &result);
    node.wake(id);
    match &result {
        Ok(_) => tracing::info!(volume = id, ?path, operation, "done"),
        Err(error) => tracing::warn!(volume = id, ?path, operation, %error, "failed"),
    }
    result.map_err(status)
}

fn publish(
    node: &Agent,
    id: &str,
    target: &Path,
    access: &Access,
    options: &MountOptions,
) -> Result<()> {
    let held = transfer::forbids_mount(node, id);
    if let Some(why) = node
        .state()
        .objects
        .get(id)
        .and_then(|object| forbids_mount(&object.spec))
        .or(held)
    {
        return Err(Error::NotNow(format!(
            "volume {id} cannot be mounted: {why}"
        )));
    }
    if whole_disk::is_disk(node, id) {
        return whole_disk::publish(
            node,
            id,
            target,
            access.block,
            access.mode == Mode::SingleNodeSingleWriter,
            options,
        );
    }
    let mut volume = node.open_volume(id)?;
    if access.block != pooled::is_block(&volume.record) {
        let mode = if access.block { "Filesystem" } else { "Block" };
        return Err(Error::Invalid(format!(
            "volume {id} was made with volumeMode {mode}; use it so"
        )));
    }
    if access.mode == Mode::SingleNodeSingleWriter
        && !mount::is_mounted(target)?
        && volume.is_in_use()?
    {
        return Err(Error::NotNow(format!(
            "volume {id} is for one pod at a time, and another still has it"
        )));
    }
    volume.publish(target, options)?;
    node.change_item(id, |item| item.published = true);
    Ok(())
}

fn expand(node: &Agent, id: &str, least: u64) -> Result<u64> {
    let mut volume = node.open_volume(id)?;
    if volume.record.size_bytes < least {
        return Err(Error::NotNow(format!(
            "volume {id} has not been given {least} bytes yet; see the claim's conditions"
        )));
    }
    volume.expand().map(|()| volume.record.size_bytes)
}

fn figures(node: &Agent, id: &str, path: &Path) -> Result<Vec<VolumeUsage>> {
    if whole_disk::is_disk(node, id) {
        return whole_disk::figures(node, id, path).map(|(size, usage)| in_units(size, usage));
    }
    let volume = node.open_volume(id)?;
    if !mount::is_mounted(path)? {
        return Err(Error::Missing(format!(
            "volume {id} is not mounted at {}",
            path.display()
        )));
    }
    let mut costly = None;
    node.change_item(id, |item| {
        item.published = true;
        costly = item.usage.filter(|_| {
            item.cost > usage::CHEAP && volume.record.kind == holdfast_disk::Kind::Directory
        });
    });
    let usage = costly.map_or_else(|| usage::measure(node, &volume), |usage| Ok(Some(usage)))?;
    Ok(in_units(volume.record.size_bytes, usage))
}

fn in_units(size_bytes: u64, usage: Option<Usage>) -> Vec<VolumeUsage> {
    let figure = |unit: Unit, total, used, available| VolumeUsage {
        unit: unit.into(),
        total: signed(total),
        used: signed(used),
        available: signed(available),
    };
    match usage {
        Some(Usage {
            total_bytes,
            used_bytes,
            available_bytes,
            used_inodes,
            available_inodes,
            ..
        }) => vec![
            figure(Unit::Bytes, total_bytes, used_bytes, available_bytes),
            figure(
                Unit::Inodes,
                used_inodes.saturating_add(available_inodes),
                used_inodes,
                available_inodes,
            ),
        ],
        None => vec![figure(Unit::Bytes, size_bytes, 0, 0)],
    }
}
