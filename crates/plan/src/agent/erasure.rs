//! When an order to erase may be carried out.
//!
//! An order can wait for days, and can come back with a restored etcd. So the agent asks, with a word that it has
//! just made up, whether the order still stands. The controller reads the reason again and repeats the word.

use crate::api::{EraseOrder, NodeVolume, NodeVolumeSpec};
use std::collections::BTreeMap;
use std::time::Duration;

/// How long a challenge holds once it was last seen unanswered, by the agent's own clock. It lives in memory only,
/// and outlasts the time between two checks of a volume.
pub const CHALLENGE_LIFETIME: Duration = Duration::from_secs(45);

/// An order of the first release has no reason, and its controller confirms nothing.
pub fn needs_confirmation(spec: &NodeVolumeSpec) -> bool {
    spec.erase
        .as_ref()
        .is_some_and(|order| order.reason.is_some())
}

/// The challenges that an agent has made, by volume.
#[derive(Default)]
pub struct Challenges(BTreeMap<String, Challenge>);

struct Challenge {
    word: String,
    asked_at: Duration,
}

impl Challenges {
    /// The object to decide on. Its status has the challenge that holds now, and not one that the API server kept.
    /// `now` is by a clock that never goes back, and `new_word` gives one that was never used.
    pub fn attach(
        &mut self,
        mut volume: NodeVolume,
        now: Duration,
        new_word: impl FnOnce() -> String,
    ) -> NodeVolume {
        self.0
            .retain(|_, made| now < made.asked_at + CHALLENGE_LIFETIME);
        let id = volume.metadata.name.clone().unwrap_or_default();
        if needs_confirmation(&volume.spec) {
            let challenge = self.0.entry(id).or_insert_with(|| Challenge {
                word: new_word(),
                asked_at: now,
            });
            let answer = volume
                .spec
                .erase
                .as_ref()
                .and_then(|order| order.confirmation.as_ref());
            if answer != Some(&challenge.word) {
                challenge.asked_at = now;
            }
            volume.status.get_or_insert_default().erase_challenge = Some(challenge.word.clone());
        } else {
            self.0.remove(&id);
            if let Some(status) = &mut volume.status {
                status.erase_challenge = None;
            }
        }
        volume
    }
}

/// The order, if it may be carried out now. One that names another volume is none.
pub fn standing_order(volume: &NodeVolume) -> Option<&EraseOrder> {
    let order = volume.spec.erase.as_ref()?;
    let challenge = volume
        .status
        .as_ref()
        .and_then(|status| status.erase_challenge.as_ref());
    let is_confirmed = challenge.is_some() && order.confirmation.as_ref() == challenge;
    let is_for_it = Some(&order.volume) == volume.metadata.name.as_ref();
    (is_for_it && (is_confirmed || !needs_confirmation(&volume.spec))).then_some(order)
}
