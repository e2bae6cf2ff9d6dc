//! The process in a node's drain guard. It sleeps until it is told to stop, and then stays for as long as the controller
//! leaves its pod in place.
//!
//! A guard that only ignored the signal would run out its month of grace after an uninstall, or after its pod was
//! removed, since a kubelet does not cut short a stop that it has begun.

use crate::cluster::{ApiError, Cluster};
use crate::service;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::model::Meta;
use http::Method;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(2);
/// An API server that is starting refuses everyone for a moment.
const REFUSALS_TO_BELIEVE: u32 = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Where Holdfast is installed
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// The guard's own pod
    #[arg(long, env = "POD_NAME")]
    pod: String,
    /// That pod's UID
    #[arg(long, env = "POD_UID")]
    uid: String,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = service::shutdown()?;
    let cluster = Cluster::connect().await?;
    // A container's first process never hears a signal that came before its handler.
    let own = own_pod(&cluster, &options).await;
    let missed_the_signal = match own {
        Ok(pod) => pod.is_none_or(|pod| pod.deleting),
        Err(error) => !error.is_transient(),
    };
    if !missed_the_signal {
        stop.await;
    }
    let mut refusals = Refusals::default();
    while refusals.should_stay(&is_holding(&cluster, &options).await) {
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(())
}

async fn own_pod(cluster: &Cluster, options: &Options) -> Result<Option<Meta>, ApiError> {
    let key = Key::new(&options.namespace, &options.pod);
    let json = cluster.get(Kind::Pod, &key).await?;
    let pod = json.and_then(|json| Meta::of_json(&json).ok());
    Ok(pod.filter(|pod| pod.uid == options.uid))
}

/// Whether the pod is waiting for the controller to remove it. A kubelet also stops pods that nobody has deleted.
async fn is_holding(cluster: &Cluster, options: &Options) -> Result<bool, ApiError> {
    let pod = own_pod(cluster, options).await?;
    if !pod.is_some_and(|pod| pod.deleting) {
        return Ok(false);
    }
    // A namespace that is being deleted keeps our account until its pods are gone.
    let path = format!("/api/v1/namespaces/{}", options.namespace);
    let namespace = cluster.request(Method::GET, &path, None).await?;
    Ok(Meta::of_json(&namespace).is_ok_and(|namespace| !namespace.deleting))
}

/// How often in a row the API server has refused the guard's account, as it does after an uninstall.
#[derive(Default)]
struct Refusals(u32);

impl Refusals {
    fn should_stay(&mut self, answer: &Result<bool, ApiError>) -> bool {
        let is_refusal = answer.as_ref().is_err_and(|error| !error.is_transient());
        self.0 = if is_refusal { self.0 + 1 } else { 0 };
        match answer {
            Ok(is_holding) => *is_holding,
            Err(_) => self.0 < REFUSALS_TO_BELIEVE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answered(code: u16) -> Result<bool, ApiError> {
        let message = String::new();
        Err(ApiError::Refused { code, message })
    }

    #[test]
    fn an_outage_of_any_length_keeps_the_guard() {
        let mut refusals = Refusals::default();
        for _ in 0..100 {
            assert!(refusals.should_stay(&Err(ApiError::Unanswered("timed out".into()))));
            assert!(refusals.should_stay(&answered(503)));
            assert!(refusals.should_stay(&answered(403)));
        }
        assert!(refusals.should_stay(&Ok(true)));
        assert!(!refusals.should_stay(&Ok(false)));
    }

    #[test]
    fn only_a_lasting_refusal_ends_it() {
        let mut refusals = Refusals::default();
        let verdicts = [403, 403, 401, 401, 401].map(|code| refusals.should_stay(&answered(code)));
        assert_eq!(verdicts, [true, true, true, true, false]);
    }
}
