//! The kubelet's plugin registration. The agent is ready once the kubelet has accepted it.

use super::socket::Socket;
use super::wire::Answer;
use crate::agent::state::NodeReport;
use crate::service::Readiness;
use anyhow::Context;
use holdfast_csi::registration::registration_server::{Registration, RegistrationServer};
use holdfast_csi::registration::*;
use holdfast_plan::base::names::DRIVER;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::transport::Server;
use tonic::{Request, Response};

const AFTER_REFUSAL: Duration = Duration::from_secs(2);
const AFTER_SILENCE: Duration = Duration::from_secs(60);

/// The kubelet tries each socket once, and fails if it cannot reach the API server just then. Only a new socket makes
/// it try again.
pub async fn serve(
    kubelet_dir: &Path,
    endpoint: &Path,
    report: Arc<NodeReport>,
    readiness: Readiness,
) -> anyhow::Result<()> {
    // The kubelet sends this socket's percent-encoded path as the HTTP/2 authority. That is legal only before an `@`.
    let path = kubelet_dir.join(format!("plugins_registry/{DRIVER}@reg.sock"));
    loop {
        let (_announcement, calls) = Socket::listen(path.clone())?;
        let (verdict, verdicts) = watch::channel(None);
        let endpoint = endpoint.to_string_lossy().into();
        let plugin = Plugin {
            report: report.clone(),
            endpoint,
            readiness: readiness.clone(),
            verdict,
        };
        tokio::select! {
            ended = Server::builder().add_service(RegistrationServer::new(plugin)).serve_with_incoming(calls) => {
                return ended.context("cannot serve the kubelet");
            }
            () = until_not_accepted(verdicts, AFTER_SILENCE) => {}
        }
    }
}

async fn until_not_accepted(mut verdicts: watch::Receiver<Option<bool>>, after_silence: Duration) {
    loop {
        let verdict = *verdicts.borrow_and_update();
        let patience = match verdict {
            Some(true) => Duration::MAX,
            Some(false) => return sleep(AFTER_REFUSAL).await,
            None => after_silence,
        };
        if !matches!(timeout(patience, verdicts.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

struct Plugin {
    report: Arc<NodeReport>,
    endpoint: String,
    readiness: Readiness,
    /// Whether the kubelet accepted the driver. Nothing while it has yet to say.
    verdict: watch::Sender<Option<bool>>,
}

#[tonic::async_trait]
impl Registration for Plugin {
    async fn get_info(&self, _: Request<InfoRequest>) -> Answer<PluginInfo> {
        self.verdict.send_replace(None);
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
        let RegistrationStatus {
            plugin_registered,
            error,
        } = request.into_inner();
        match plugin_registered {
            true => tracing::info!("the kubelet accepted the driver"),
            false => tracing::error!(error, "the kubelet refused the driver; offering it again"),
        }
        self.verdict.send_replace(Some(plugin_registered));
        self.readiness.set(plugin_registered);
        self.report.set_registered(plugin_registered);
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_kubelet_that_asks_and_never_answers_gets_a_new_offer() {
        let (verdict, verdicts) = watch::channel(Some(true));
        let mut ended = std::pin::pin!(until_not_accepted(verdicts, Duration::ZERO));
        assert!(
            timeout(Duration::from_millis(20), &mut ended)
                .await
                .is_err(),
            "an accepted driver stays"
        );
        verdict.send_replace(None);
        timeout(AFTER_SILENCE, ended)
            .await
            .expect("the offer is renewed");
    }
}
