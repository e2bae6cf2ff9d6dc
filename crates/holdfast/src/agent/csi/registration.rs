//! The kubelet's plugin registration. The agent is ready once the kubelet has accepted it.

use super::Answer;
use crate::agent::node::Node;
use crate::service::Readiness;
use holdfast_csi::registration::registration_server::Registration;
use holdfast_csi::registration::*;
use holdfast_plan::names::DRIVER;
use std::sync::Arc;
use tonic::{Request, Response};

pub struct Plugin {
    pub node: Arc<Node>,
    pub endpoint: String,
    pub readiness: Readiness,
}

#[tonic::async_trait]
impl Registration for Plugin {
    async fn get_info(&self, _: Request<InfoRequest>) -> Answer<PluginInfo> {
        Ok(Response::new(PluginInfo {
            r#type: "CSIPlugin".into(),
            name: DRIVER.into(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Answer<RegistrationStatusResponse> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        match plugin_registered {
            true => tracing::info!("the kubelet accepted the driver"),
            false => tracing::error!(error, "the kubelet refused the driver, and will try again"),
        }
        self.readiness.set(plugin_registered);
        self.node.state().registered = plugin_registered;
        self.node.inventory_wanted.notify_one();
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
