//! Judges every state of the cluster by two promises, from the fake disks and from what people did. It calls none of
//! Holdfast's rules, and reads none of its NodeVolumes.
//!
//! 1. No acknowledged write is erased without a person's decision (`copies`, `consent`).
//! 2. No pod silently reads older data than it wrote, but for a standby's once its volume was out of reach (`reads`).
//!
//! After a restore of the API it excuses what the manual gives as limits: a change of mind that no agent had heard
//! of, and an agent of the first release that obeys a person's earlier decision or serves an old copy.

mod clock;
mod consent;
mod copies;
mod reads;
mod violation;

pub use violation::Violation;

use super::api::Api;
use super::disk::{Content, Disk, Mount};
use super::machine::Machines;
use clock::Clock;
use consent::Consents;
use copies::Copies;
use holdfast_plan::base::object::Notice;
use reads::Reads;

#[derive(Default)]
pub struct Oracle {
    pub clock: Clock,
    copies: Copies,
    consents: Consents,
    reads: Reads,
    /// The number of the last acknowledged write.
    last_write: u64,
    events_seen: usize,
}

impl Oracle {
    /// A pod looks at what its volume holds, and adds to it.
    pub fn read_and_write(&mut self, mount: &Mount, content: &mut Content) {
        self.reads.check(mount, content, self.clock);
        self.last_write += 1;
        content
            .author
            .get_or_insert_with(|| mount.claim_name.clone());
        content.writes.push(self.last_write);
        self.reads.acknowledge(mount, content);
        self.copies.promise(&content.dataset);
    }

    /// A person has purged the volume, as it is now.
    pub fn note_purge(&mut self, volume: &str) {
        self.consents.note_purge(volume, self.last_write);
        self.note_found(volume);
    }

    /// A person knows of the volume in the trash, and needs no warning that it exists.
    pub fn note_found(&mut self, volume: &str) {
        if let Some(content) = self.copies.only_content_of(volume) {
            self.reads.note_found(content);
        }
    }

    /// The loss of a disk is not Holdfast's erase.
    pub fn note_destroyed(&mut self, disk: &Disk) {
        self.copies.note_destroyed(&disk.id, self.clock);
    }

    /// Call it before the restore too, so that no change is taken for a part of it.
    pub fn follow(&mut self, api: &Api) {
        self.consents.follow(api, self.last_write, self.clock);
    }

    pub fn note_new_agent(&mut self, machines: &Machines) {
        self.consents.watch_agents(machines, self.clock);
    }

    /// A person has chosen other data for the claim. Its pods may write to the old until they are stopped.
    pub fn note_choice(&mut self, claim_uid: &str) {
        self.reads.allow_one_change(claim_uid);
    }

    /// A person has asked for one, and so has given up the last writes even of a volume that is within reach.
    pub fn note_failover(&mut self, claim_uids: &[String]) {
        self.reads.give_up_last_writes(claim_uids);
    }

    pub fn note_restore(&mut self, api: &Api, machines: &Machines) {
        self.copies.forget_unrecorded_clones(machines);
        self.consents.note_restore();
        self.reads.note_restore(api, &self.consents);
    }

    pub fn check(
        &mut self,
        api: &Api,
        machines: &Machines,
        events: &[Notice],
    ) -> Result<(), Violation> {
        self.follow(api);
        self.consents.watch_agents(machines, self.clock);
        for loss in self.copies.compare(machines, self.clock) {
            if !self
                .consents
                .allow(&loss, &self.copies, api.now, self.clock)
            {
                return Err(Violation::erased(
                    &loss.volume,
                    &loss.content,
                    loss.is_whole,
                ));
            }
            self.consents.note_erased(&loss.volume);
        }
        for delivery in self.consents.take_deliveries() {
            if let Some(content) = self.copies.only_content_of(&delivery.volume).cloned() {
                self.copies.promise(&content.dataset);
                self.reads.expect(delivery.claim_uid, content);
            }
        }
        self.reads.watch(api, machines);
        self.reads.hear(&events[self.events_seen..]);
        self.events_seen = events.len();
        self.reads
            .verdict(api, &self.consents, machines, self.clock)
    }
}
