//! Another vendor's CSI driver, served from this process. The kubelet registers it and has it mount for each pod.
//! A volume's handle is a folder on the node.

use e2e::{Cluster, Lab, items, json};
use holdfast_csi::registration::registration_server::{Registration, RegistrationServer};
use holdfast_csi::registration::*;
use holdfast_csi::v1::node_server::{Node, NodeServer};
use holdfast_csi::v1::*;
use std::os::unix::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status};

pub const NAME: &str = "disks.lab.invalid";

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Driver {
    lab: String,
    node: String,
    socket: String,
}

/// It runs for as long as the test does.
pub fn install(c: &Cluster, node: &str) {
    c.apply(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": NAME},
        "spec": {"attachRequired": false, "fsGroupPolicy": "None"},
    }));
    let driver = Driver {
        lab: c.lab.name.clone(),
        node: node.into(),
        socket: c.lab.kubelet_dir(node).unwrap() + "/plugins_registry/lab@reg.sock",
    };
    let listener = UnixListener::bind(c.lab.path_on(node, &driver.socket).unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let calls = UnixListenerStream::new(tokio::net::UnixListener::from_std(listener).unwrap());
        tonic::transport::Server::builder()
            .add_service(RegistrationServer::new(driver.clone()))
            .add_service(NodeServer::new(driver))
            .serve_with_incoming(calls)
            .await
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    std::thread::spawn(move || runtime.block_on(serve));
    c.wait_for(&format!("csinode/{node}"), "with the other driver", |it| {
        items(&it["spec"]["drivers"])
            .iter()
            .any(|driver| driver["name"] == NAME)
    });
}

impl Driver {
    fn run<T: Default>(&self, script: &str) -> Answer<T> {
        let outcome = Lab::open(&self.lab).and_then(|lab| lab.sh(&self.node, script));
        outcome.map_err(|error| Status::internal(format!("{error:#}")))?;
        Ok(Response::new(T::default()))
    }
}

#[tonic::async_trait]
impl Registration for Driver {
    async fn get_info(&self, _: Request<InfoRequest>) -> Answer<PluginInfo> {
        Ok(Response::new(PluginInfo {
            r#type: "CSIPlugin".into(),
            name: NAME.into(),
            endpoint: self.socket.clone(),
            supported_versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(
        &self,
        _: Request<RegistrationStatus>,
    ) -> Answer<RegistrationStatusResponse> {
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

#[tonic::async_trait]
impl Node for Driver {
    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Answer<NodePublishVolumeResponse> {
        let request = request.into_inner();
        let target = &request.target_path;
        let access = if request.readonly { "ro" } else { "rw" };
        self.run(&format!(
            "mkdir -p '{target}'; mountpoint -q '{target}' || mount -o bind,{access} '{}' '{target}'",
            request.volume_id
        ))
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Answer<NodeUnpublishVolumeResponse> {
        let target = request.into_inner().target_path;
        self.run(&format!(
            "if mountpoint -q '{target}'; then umount '{target}'; fi; [ ! -d '{target}' ] || rmdir '{target}'"
        ))
    }

    async fn node_get_volume_stats(
        &self,
        _: Request<NodeGetVolumeStatsRequest>,
    ) -> Answer<NodeGetVolumeStatsResponse> {
        Err(Status::unimplemented("not among its capabilities"))
    }

    async fn node_expand_volume(
        &self,
        _: Request<NodeExpandVolumeRequest>,
    ) -> Answer<NodeExpandVolumeResponse> {
        Err(Status::unimplemented("not among its capabilities"))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> Answer<NodeGetCapabilitiesResponse> {
        Ok(Response::new(NodeGetCapabilitiesResponse::default()))
    }

    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Answer<NodeGetInfoResponse> {
        Ok(Response::new(NodeGetInfoResponse {
            node_id: self.node.clone(),
        }))
    }
}
