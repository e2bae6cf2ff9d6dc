//! The control plane, and the network that joins the nodes to it.

use super::host::Services;
use super::{API_ADDRESS, BRIDGE_ADDRESS, CONTROL, Lab, Options};
use crate::process::Run;
use crate::{cmd, tools, wait};
use anyhow::Result;
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

/// Those that storage and ordinary workloads need. The rest only cost CPU.
const CONTROLLERS: &str = "serviceaccount,root-ca-cert-publisher,namespace,garbagecollector,podgc,deployment,\
    replicaset,daemonset,statefulset,job,disruption,nodelifecycle,taint-eviction-controller,persistentvolume-binder,\
    persistentvolume-expander,attachdetach,pv-protection,pvc-protection,ephemeral-volume,clusterrole-aggregation";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Service {
    fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    fn flags(self, options: &Options) -> Vec<String> {
        let (fixed, for_tests, extra) = match self {
            Self::Etcd => (
                "--data-dir etcd --logger zap --log-level error --quota-backend-bytes 8000000000"
                    .into(),
                "--unsafe-no-fsync",
                &[][..],
            ),
            Self::ApiServer => (
                format!(
                    "--etcd-servers http://127.0.0.1:2379 --advertise-address {BRIDGE_ADDRESS} --secure-port 443 \
                     --service-cluster-ip-range 10.96.0.0/16 --tls-cert-file api.crt --tls-private-key-file api.key \
                     --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged --profiling=false \
                     --service-account-issuer https://kubernetes.default.svc --service-account-key-file signing.key \
                     --service-account-signing-key-file signing.key --kubelet-preferred-address-types InternalIP \
                     --endpoint-reconciler-type none"
                ),
                "--enable-priority-and-fairness=false \
                 --audit-policy-file audit.json --audit-log-path audit.log --audit-log-maxsize 2000",
                &options.api_server_flags[..],
            ),
            Self::ControllerManager => (
                format!(
                    "--kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file ca.crt \
                     --controllers {CONTROLLERS} --kube-api-qps 500 --kube-api-burst 1000 \
                     --node-monitor-grace-period {}s --node-monitor-period 2s",
                    wait::patience().as_secs() / 12
                ),
                "",
                &options.controller_manager_flags[..],
            ),
            Self::Scheduler => (
                "--config scheduler.json --secure-port 0".into(),
                "",
                &[][..],
            ),
        };
        let for_tests = if options.realistic { "" } else { for_tests };
        let own = format!("{fixed} {for_tests}");
        let mut flags: Vec<String> = own.split_whitespace().map(String::from).collect();
        flags.extend_from_slice(extra);
        flags
    }
}

impl Lab {
    pub(super) fn start_control_plane(&self, options: &Options) -> Result<()> {
        cmd!("ip", "netns", "add", self.name).read()?;
        let network = format!(
            "ip link set lo up; ip link add lab0 address 02:00:00:00:00:01 type bridge
             ip address add {BRIDGE_ADDRESS}/24 dev lab0; ip address add {API_ADDRESS}/32 dev lab0
             ip link set lab0 up; echo 1 >/proc/sys/net/ipv4/ip_forward"
        );
        self.command("sh").args(["-ec", &network]).read()?;
        self.write_credentials()?;
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}, {"level": "None"}],
        });
        fs::write(self.folder.join("audit.json"), audit.to_string())?;
        let scheduler = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "admin.conf", "qps": 500, "burst": 1000},
            "leaderElection": {"leaderElect": false},
        });
        fs::write(self.folder.join("scheduler.json"), scheduler.to_string())?;

        let all = [
            Service::Etcd,
            Service::ApiServer,
            Service::ControllerManager,
            Service::Scheduler,
        ];
        let mut services = Services::new();
        for service in all {
            let program = tools::program(service.program())?;
            let mut words = vec![program.to_string_lossy().into_owned()];
            words.extend(service.flags(options));
            services.insert(service.program().into(), words);
        }
        self.boot(CONTROL, &self.name, &services)?;
        all.into_iter()
            .try_for_each(|service| self.start_service(service))?;
        wait::until("the default service account", || {
            self.api()?.get("serviceaccount/default").map(drop)
        })
    }

    fn openssl(&self, arguments: &str) -> Result<String> {
        cmd!("openssl")
            .args(arguments.split_whitespace())
            .current_dir(&self.folder)
            .read()
    }

    fn write_credentials(&self) -> Result<()> {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365";
        self.openssl(&format!(
            "{request} -subj /CN=lab-ca -keyout ca.key -out ca.crt"
        ))?;
        self.openssl(&format!(
            "{request} -subj /CN=kubernetes -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
             -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=IP:{API_ADDRESS},IP:{BRIDGE_ADDRESS},DNS:kubernetes.default.svc"
        ))?;
        self.write_signing_key()?;
        let token = self.openssl("rand -hex 16")?;
        fs::write(
            self.folder.join("tokens.csv"),
            format!("{token},admin,admin,system:masters\n"),
        )?;
        Ok(fs::write(self.kubeconfig(), self.kubeconfig_for(&token)?)?)
    }

    fn write_signing_key(&self) -> Result<()> {
        self.openssl("ecparam -name prime256v1 -genkey -noout -out signing.key")
            .map(drop)
    }

    /// The text of a kubeconfig for the holder of this token.
    pub fn kubeconfig_for(&self, token: &str) -> Result<String> {
        let authority = self.openssl("base64 -A -in ca.crt")?;
        let cluster = json!({"server": format!("https://{API_ADDRESS}"), "certificate-authority-data": authority});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "user", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "user"}}],
        });
        Ok(config.to_string())
    }

    /// Kills a part of the control plane. It stays down until `start_service`.
    pub fn stop_service(&self, service: Service) -> Result<()> {
        self.hold(CONTROL, service.program())?;
        self.kill_service(CONTROL, service.program())
    }

    pub fn start_service(&self, service: Service) -> Result<()> {
        self.release(CONTROL, service.program());
        if service == Service::ApiServer {
            wait::until("the API server", || self.api()?.text("/readyz"))?;
        }
        Ok(())
    }

    pub fn restart_api_server(&self) -> Result<()> {
        self.stop_service(Service::ApiServer)?;
        self.start_service(Service::ApiServer)
    }

    /// Makes every service-account token invalid. A kubelet gives its pods new ones when it restarts.
    pub fn revoke_tokens(&self) -> Result<()> {
        self.write_signing_key()?;
        self.restart_api_server()
    }

    /// Every request that a service account has made, oldest first, as `audit.k8s.io` Events.
    pub fn audit_log(&self) -> Result<Vec<Value>> {
        self.audit_since(0, |_| true)
    }

    /// Where the audit log ends now.
    pub fn audit_mark(&self) -> u64 {
        fs::metadata(self.folder.join("audit.log")).map_or(0, |about| about.len())
    }

    /// The wanted requests among those after a mark.
    pub fn audit_since(&self, mark: u64, wanted: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let Ok(mut log) = fs::File::open(self.folder.join("audit.log")) else {
            return Ok(Vec::new());
        };
        log.seek(SeekFrom::Start(mark))?;
        // The last line may be half written.
        let lines = BufReader::new(log).lines().map_while(Result::ok);
        Ok(lines
            .filter_map(|line| serde_json::from_str(&line).ok())
            .filter(wanted)
            .collect())
    }
}
