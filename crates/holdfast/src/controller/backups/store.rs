//! Opens a target, from the chart's values and its Secret.

use super::desk::{Desk, call, on_thread};
use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_backup::{
    Cancellable, Error, Passwords, Result, S3Settings, S3Store, Store, Target, session,
};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::config::backup::{Location, TargetSetting};
use holdfast_plan::model::{View, World};
use holdfast_plan::rules::backup::order::agent_on;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A Secret's data. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Keys {
    data: BTreeMap<String, String>,
    #[serde(skip)]
    name: String,
}

impl Keys {
    pub async fn read(desk: &Desk<'_>, setting: &TargetSetting) -> Result<Self> {
        let name = &setting.secret;
        let namespace = &desk.namespace;
        if name.is_empty() {
            return Err(Error::Misconfigured(
                "it names no secret; set one in the chart's values".into(),
            ));
        }
        let found = desk
            .cluster
            .get(Kind::Secret, &Key::new(namespace, name))
            .await;
        let found = found
            .map_err(|error| Error::Unavailable(format!("cannot read Secret {name}: {error}")))?;
        let keys: Option<Self> = found.and_then(|json| serde_json::from_str(&json).ok());
        let keys = keys.ok_or_else(|| {
            Error::Misconfigured(format!(
                "there is no Secret {name} in namespace {namespace}; create it"
            ))
        })?;
        Ok(Self {
            name: name.clone(),
            ..keys
        })
    }

    /// A value that was made from a file ends in a newline, which restic too leaves out of a password file.
    fn optional(&self, key: &str) -> Result<Option<String>> {
        let Some(encoded) = self.data.get(key) else {
            return Ok(None);
        };
        let text = BASE64_STANDARD
            .decode(encoded)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let text = text.ok_or_else(|| {
            Error::Misconfigured(format!(
                "{key} in Secret {} is not UTF-8 text; write it again",
                self.name
            ))
        })?;
        let text = text.trim_start_matches('\u{feff}').trim();
        Ok((!text.is_empty()).then(|| text.into()))
    }

    fn required(&self, key: &str) -> Result<String> {
        self.optional(key)?.ok_or_else(|| {
            Error::Misconfigured(format!("Secret {} has no {key}; add it", self.name))
        })
    }
}

pub struct Opened {
    pub store: Arc<dyn Store>,
    pub target: Target,
    pub keys: Keys,
}

impl Opened {
    pub async fn new(
        desk: &Desk<'_>,
        setting: &TargetSetting,
        keys: Keys,
        known_id: Option<String>,
    ) -> Result<Self> {
        let location = setting
            .location()
            .map_err(|why| Error::Misconfigured(why.into()))?;
        let stores = match location {
            Location::Bucket { name, prefix } => vec![bucket(setting, &keys, name, prefix)?],
            Location::Folder(path) => desk.read(|world| folders(desk, world, path)).await,
        };
        let mut outcome = Err(Error::Unavailable(
            "waiting for an agent that can reach its folder".into(),
        ));
        for store in stores {
            let store: Arc<dyn Store> = Arc::new(Cancellable::new(store, desk.stop.clone()));
            let keys = keys.clone();
            let known_id = known_id.clone();
            outcome = on_thread(move || Self::on(store, keys, known_id)).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn on(store: Arc<dyn Store>, keys: Keys, known_id: Option<String>) -> Result<Self> {
        let passwords = Passwords {
            current: keys.required("RESTIC_PASSWORD")?,
            previous: keys.optional("RESTIC_PREVIOUS_PASSWORD")?,
        };
        let target = Target::open(store.clone(), passwords, known_id.as_deref())?;
        Ok(Self {
            store,
            target,
            keys,
        })
    }

    /// Fails if the target has been emptied, unmounted or swapped since it was opened. It blocks.
    pub fn check(&self) -> Result<()> {
        // Opening it again shows whether that lasts.
        let checked = self.target.check_present();
        checked.map_err(|error| Error::Unavailable(error.to_string()))
    }
}

fn bucket(
    setting: &TargetSetting,
    keys: &Keys,
    name: &str,
    prefix: &str,
) -> Result<Arc<dyn Store>> {
    let unless_blank = |text: &str| Some(text.trim().to_string()).filter(|text| !text.is_empty());
    Ok(Arc::new(S3Store::new(S3Settings {
        bucket: name.into(),
        prefix: prefix.into(),
        endpoint: setting.endpoint_url(),
        region: setting.region.trim().into(),
        ca_pem: unless_blank(&setting.ca),
        proxy: keys
            .optional("HTTPS_PROXY")?
            .or(unless_blank(&setting.proxy)),
        access_key: keys.required("AWS_ACCESS_KEY_ID")?,
        secret_key: keys.required("AWS_SECRET_ACCESS_KEY")?,
        session_token: keys.optional("AWS_SESSION_TOKEN")?,
    })?))
}

/// The folder as each of a few agents has it. A store keeps to its one agent, since another's may not be mounted.
fn folders(desk: &Desk, world: &World, path: &str) -> Vec<Arc<dyn Store>> {
    const TRIED: usize = 8;
    let served_by = |node: &str| {
        let agent = agent_on(world, node).ok()?;
        let node = node.to_string();
        let key = desk.key.clone();
        Some(session::folder(
            Box::new(move || call(&node, &agent, &key)),
            path,
        ))
    };
    let nodes = world.inventories.all().map(View::name);
    nodes.filter_map(served_by).take(TRIED).collect()
}
