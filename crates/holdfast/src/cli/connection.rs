//! kubectl's flags for choosing a cluster and objects in it.

use super::Exit;
use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use std::path::PathBuf;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that accepts a connection and then says nothing must not hang a pipeline.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, clap::Args)]
pub struct Connection {
    /// The namespace, instead of the context's
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,
}

impl Connection {
    /// A client whose `default_namespace()` is `-n` or the context's, for a cluster that has answered.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let mut config = self.config().await.map_err(|error| self.explain(&error))?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        if self.impersonate.is_some() {
            config.auth_info.impersonate.clone_from(&self.impersonate);
        }
        let step = format!("connecting to {}", config.cluster_url);
        let client = Client::try_from(config).context(step.clone())?;
        match tokio::time::timeout(FIRST_ANSWER_TIMEOUT, client.apiserver_version()).await {
            Err(_) => Err(Exit::NoAccess.because(format!(
                "{step}: no answer; check --context and the network"
            ))),
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => Ok(client),
            Ok(answer) => answer.map(|_| client).context(step),
        }
    }

    fn explain(&self, error: &KubeconfigError) -> anyhow::Error {
        let exit = if self.kubeconfig.is_some() || self.context.is_some() {
            Exit::BadInput
        } else {
            Exit::NoAccess
        };
        // The parser's own message quotes the file, which holds credentials.
        let cause = match error {
            KubeconfigError::Parse(error) => {
                let line = error.location().map_or(1, |at| at.line());
                format!("the kubeconfig is malformed at line {line}")
            }
            other => other.to_string(),
        };
        exit.because(format!(
            "{cause}; check --kubeconfig, --context and $KUBECONFIG"
        ))
    }

    async fn config(&self) -> Result<Config, KubeconfigError> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        if let Some(path) = &self.kubeconfig {
            return Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await;
        }
        // A kubeconfig that was asked for and is broken must not send the command to another cluster.
        let chosen = self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|list| !list.is_empty());
        match Config::from_kubeconfig(&options).await {
            Err(error @ (KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)))
                if !chosen =>
            {
                Config::incluster().map_err(|_| error)
            }
            outcome => outcome,
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only those with these labels, such as app=db
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
}

impl Selection {
    /// The one namespace to look in, or nothing for all.
    pub fn namespace<'a>(&self, client: &'a Client) -> Option<&'a str> {
        (!self.all_namespaces).then(|| client.default_namespace())
    }
}

/// Whether the text can name an object. Anything else could change the path of a request.
pub fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || c == '-' || c == '.')
}

pub fn node_name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    if !is_name(name) {
        return Err("a node's name has only lower-case letters, digits, '-' and '.'");
    }
    Ok(name.into())
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    if !is_name(text) {
        return Err("a namespace has only lower-case letters, digits and '-'");
    }
    Ok(text.into())
}

/// The name in `data`, `pvc/data` or `persistentvolumeclaim/data`: a value parser for arguments.
pub fn claim_name(text: &str) -> Result<String, &'static str> {
    let name = match text.split_once('/') {
        None => text,
        Some(("pvc" | "persistentvolumeclaim" | "persistentvolumeclaims", name)) => name,
        Some(_) => return Err("write NAME or pvc/NAME, and give the namespace with -n"),
    };
    if !is_name(name) {
        return Err("a claim's name has only lower-case letters, digits, '-' and '.'");
    }
    Ok(name.into())
}
