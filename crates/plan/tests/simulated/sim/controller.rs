//! The real engine and planners, with a watch and an executor that can be made to misbehave.

use super::api::Api;
use holdfast_plan::base::object::{Kind, Notice};
use holdfast_plan::config::settings::Settings;
use holdfast_plan::engine::{Engine, Job, Seen};
use holdfast_plan::model::World;
use holdfast_plan::planners;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
pub enum Faults {
    None,
    /// The controller dies just after its write of this number.
    CrashAfter(usize),
    /// Watches lag and drop events, steps overlap, answers are lost, and the controller dies at random.
    Seeded(u64),
}

pub struct Controller {
    pub engine: Engine,
    pub writes: usize,
    pub notices: Vec<Notice>,
    faults: Faults,
    dice: fastrand::Rng,
    /// How much of the API's log each kind's watch has passed.
    delivered: BTreeMap<Kind, usize>,
    /// Each job in flight, with how many of its writes are done.
    running: Vec<(Job, usize)>,
}

impl Controller {
    pub fn new(settings: Settings, faults: Faults, api: &Api) -> Self {
        let seed = if let Faults::Seeded(seed) = faults {
            seed
        } else {
            0
        };
        let engine = Engine::new(settings, planners::ALL, api.now);
        let dice = fastrand::Rng::with_seed(seed);
        Self {
            engine,
            writes: 0,
            notices: Vec::new(),
            faults,
            dice,
            delivered: BTreeMap::new(),
            running: Vec::new(),
        }
    }

    pub fn restart(&mut self, api: &Api) {
        self.engine = Engine::new(self.engine.world.settings.clone(), planners::ALL, api.now);
        self.running.clear();
        World::KINDS.iter().for_each(|kind| self.list(*kind, api));
    }

    fn one_in(&mut self, odds: u32) -> bool {
        matches!(self.faults, Faults::Seeded(_)) && self.dice.u32(..odds) == 0
    }

    fn list(&mut self, kind: Kind, api: &Api) {
        let objects: Vec<String> = api.list(kind).iter().map(ToString::to_string).collect();
        let present = objects.iter().map(|json| Seen::Present(json));
        for seen in [Seen::ListStarted]
            .into_iter()
            .chain(present)
            .chain([Seen::ListEnded])
        {
            self.engine.observe(kind, None, seen, api.now).unwrap();
        }
        self.delivered.insert(kind, api.log.len());
    }

    fn watch(&mut self, api: &Api) {
        for &kind in World::KINDS {
            let from = self.delivered.get(&kind).copied().unwrap_or(0);
            if from == api.log.len() || self.one_in(2) {
                continue;
            }
            if self.one_in(20) {
                self.list(kind, api);
                continue;
            }
            for change in api.log[from..].iter().filter(|change| change.kind == kind) {
                let seen = if change.deleted {
                    Seen::Deleted(&change.json)
                } else {
                    Seen::Present(&change.json)
                };
                self.engine.observe(kind, None, seen, api.now).unwrap();
            }
            self.delivered.insert(kind, api.log.len());
        }
    }

    pub fn run(&mut self, api: &mut Api) {
        self.watch(api);
        let due: Vec<Job> = std::iter::from_fn(|| self.engine.next(api.now)).collect();
        self.running.extend(due.into_iter().map(|job| (job, 0)));
        for (job, mut done) in std::mem::take(&mut self.running) {
            let succeeded = loop {
                let Some(write) = job.step.writes.get(done) else {
                    break Some(true);
                };
                if self.one_in(3) {
                    break None;
                }
                if done == 0 && !job.step.guards.iter().all(|guard| api.confirms(guard)) {
                    break Some(false);
                }
                let Some(answer) = api.write(write) else {
                    break Some(false);
                };
                done += 1;
                self.writes += 1;
                if matches!(self.faults, Faults::CrashAfter(count) if count == self.writes)
                    || self.one_in(25)
                {
                    return self.restart(api);
                }
                if self.one_in(15) {
                    break Some(false);
                }
                if !answer.is_null() {
                    self.engine
                        .written(write.target().0, &answer.to_string(), api.now);
                }
            };
            match succeeded {
                None => self.running.push((job, done)),
                Some(succeeded) => {
                    self.engine.finish(&job, succeeded, api.now);
                    self.notices.extend(job.step.notices_after(done).cloned());
                }
            }
        }
    }
}
