//! What a claim asks of us, checked.

use super::class_need;
use super::data_source::{ResolvedDataSource, resolve_data_source};
use crate::base::names;
use crate::base::refusal::Refusal;
use crate::config::adopt;
use crate::model::{Claim, Class, World};
use crate::refusal;
use crate::rules::placement::Need;

pub struct Request<'a> {
    pub claim: &'a Claim,
    pub class: &'a Class,
    pub need: Need,
    pub data_source: Option<ResolvedDataSource>,
}

impl<'a> Request<'a> {
    /// Nothing if the claim is not ours to serve. An error gives the cause and the remedy.
    pub fn of(world: &'a World, claim: &'a Claim) -> Option<Result<Self, Refusal>> {
        let class = world.class_of(claim).filter(|class| serves(world, class))?;
        Some(Self::checked(world, claim, class))
    }

    fn checked(world: &'a World, claim: &'a Claim, class: &'a Class) -> Result<Self, Refusal> {
        let need = class_need(world, class)?;
        let mut need = claim_need(claim, class, need)?;
        let data_source = resolve_data_source(world, claim, &mut need)?;
        Ok(Self {
            claim,
            class,
            need,
            data_source,
        })
    }

    pub fn pv_name(&self) -> String {
        pv_name(self.claim)
    }
}

fn pv_name(claim: &Claim) -> String {
    format!("pvc-{}", claim.meta.uid)
}

pub fn serves(world: &World, class: &Class) -> bool {
    class.provisioner == names::DRIVER || world.settings.adopt.covers(&class.provisioner)
}

fn claim_need(claim: &Claim, class: &Class, need: Need) -> Result<Need, Refusal> {
    // The hostpath provisioners took any mode, and manifests rely on that. The pods then share one node.
    let takes_any_mode = adopt::is_host_path(&class.provisioner);
    if let Some(mode) = claim
        .access_modes
        .iter()
        .find(|mode| !mode.starts_with("ReadWriteOnce") && !takes_any_mode)
    {
        return Err(refusal!(
            "access mode {mode} cannot be served from one node's disk; use ReadWriteOnce or ReadWriteOncePod"
        ));
    }
    if claim.has_selector {
        return Err(
            "a claim with a selector can only bind to an existing PV; remove spec.selector to have one made".into()
        );
    }
    if claim.attributes_class.is_some() {
        return Err(
            "Holdfast volumes have no attributes to set; remove spec.volumeAttributesClassName"
                .into(),
        );
    }
    if claim.block
        && need
            .parameters
            .kind
            .is_some_and(|kind| !kind.rules().can_be_block())
    {
        return Err(
            "a directory cannot be a Block volume; use a class with kind: image, or with no kind"
                .into(),
        );
    }
    let bytes = claim
        .request
        .ok_or("the request is too large to be a size; ask for less than 8Ei")?;
    if let Some(local_path) = &need.local_path {
        local_path.volume_type(&claim.meta)?;
        local_path.folder(&pv_name(claim), &claim.meta)?;
    }
    Ok(Need {
        block: claim.block,
        bytes,
        ..need
    })
}
