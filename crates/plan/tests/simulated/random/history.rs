//! One history: drawn from a seed, played, and cut down to the steps that matter if it fails.

use super::acts::Act;
use super::faults;
use super::stage::Stage;
use crate::sim::{ROUNDS_PER_SECOND, Violation};
use fastrand::Rng;
use std::fmt::Write;

const STEPS: usize = 40;
/// After the last repair, enough for every wait that people set to run out.
const AFTERMATH: u64 = 70 * ROUNDS_PER_SECOND;

#[derive(Clone, Copy)]
struct Step<'a> {
    number: usize,
    act: &'a Act,
    /// Each step has dice of its own, so that leaving out another changes its choices as little as can be.
    seed: u64,
    rounds_after: u64,
}

#[derive(Clone)]
pub struct History<'a> {
    seed: u64,
    steps: Vec<Step<'a>>,
}

#[derive(Default)]
pub struct Outcome {
    pub deeds: usize,
    /// Those of the acts.
    pub faults: usize,
    /// The controller's crashes, broken watches and lost answers.
    pub mishaps: usize,
    pub violation: Option<Violation>,
    /// The steps that did something, and the Events that tell of data's fate.
    pub trace: String,
}

impl<'a> History<'a> {
    pub fn draw(seed: u64, mix: &'a [Act]) -> Self {
        let mut dice = Rng::with_seed(seed);
        // Leaving out some acts each time makes long runs of the others likelier.
        let mut lots = Vec::new();
        for act in mix.iter().filter(|_| dice.u8(..4) > 0) {
            lots.extend(std::iter::repeat_n(act, act.weight as usize));
        }
        let draw_step = |number| Step {
            number,
            act: lots[dice.usize(..lots.len())],
            seed: dice.u64(..),
            rounds_after: draw_pause(&mut dice),
        };
        Self {
            seed,
            steps: (1..=STEPS).map(draw_step).collect(),
        }
    }

    pub fn play(&self) -> Outcome {
        let mut stage = Stage::new(self.seed);
        let mut outcome = Outcome::default();
        outcome.violation = self.play_on(&mut stage, &mut outcome).err();
        outcome.mishaps = stage.sim.controller.mishaps;
        outcome
    }

    fn play_on(&self, stage: &mut Stage, outcome: &mut Outcome) -> Result<(), Violation> {
        for step in &self.steps {
            stage.step = step.number;
            stage.dice = Rng::with_seed(step.seed);
            stage.backups.push((step.number, stage.sim.back_up_api()));
            let Some(said) = (step.act.perform)(stage) else {
                continue;
            };
            if step.act.is_fault {
                outcome.faults += 1;
            } else {
                outcome.deeds += 1;
            }
            let seconds = step.rounds_after as f64 / ROUNDS_PER_SECOND as f64;
            writeln!(outcome.trace, "{:3}. {said}; {seconds} s pass", step.number).unwrap();
            wait(stage, step.rounds_after, &mut outcome.trace)?;
        }
        if let Some(said) = faults::repair(stage) {
            writeln!(outcome.trace, "end. {said}").unwrap();
        }
        wait(stage, AFTERMATH, &mut outcome.trace)
    }

    /// The outcome of the fewest steps found that still end in a violation of this kind.
    pub fn shrink(mut self, mut outcome: Outcome) -> Outcome {
        let kind = |outcome: &Outcome| outcome.violation.as_ref().map(|it| it.kind);
        loop {
            let length = self.steps.len();
            for index in (0..length).rev() {
                let mut shorter = self.clone();
                shorter.steps.remove(index);
                let attempt = shorter.play();
                if kind(&attempt) == kind(&outcome) {
                    self = shorter;
                    outcome = attempt;
                }
            }
            if self.steps.len() == length {
                return outcome;
            }
        }
    }
}

/// Most pauses end while the last act is still being carried out.
fn draw_pause(dice: &mut Rng) -> u64 {
    match dice.u8(..10) {
        0..5 => dice.u64(1..2 * ROUNDS_PER_SECOND),
        5..9 => dice.u64(2..10) * ROUNDS_PER_SECOND,
        _ => dice.u64(20..50) * ROUNDS_PER_SECOND,
    }
}

fn wait(stage: &mut Stage, rounds: u64, trace: &mut String) -> Result<(), Violation> {
    let seen = stage.sim.events.len();
    let verdict = stage.sim.try_rounds(rounds, |_| {});
    for event in stage.sim.events[seen..]
        .iter()
        .filter(|event| !event.routine)
    {
        let line = format!(
            "       {} {}: {:.110}\n",
            event.reason, event.about.key.name, event.message
        );
        if !trace.contains(&line) {
            *trace += &line;
        }
    }
    verdict
}
