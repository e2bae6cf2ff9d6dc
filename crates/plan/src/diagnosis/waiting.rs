//! When a wait is over: which claims count, how long each may take, and how long one may stay Blocked.

use super::{Judge, Judgement, Reason, State, quoted};
use crate::base::duration;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::model::derived;
use crate::refusal;
use std::collections::BTreeMap;
use std::time::Duration;

/// The first wins.
pub const TIMEOUT_OVERRIDES: [&str; 2] = [
    "krane.shopify.io/timeout-override",
    "kubernetes-deploy.shopify.io/timeout-override",
];

/// krane's durations: ISO 8601, in either case, with or without `PT`.
pub fn timeout_override(text: &str) -> Result<Duration, Refusal> {
    let lower = text.trim().to_lowercase();
    let timeout =
        without_iso_marks(&lower).and_then(|plain| duration::parse(&plain.replace(',', ".")).ok());
    match timeout {
        Some(timeout) if !timeout.is_zero() => Ok(timeout),
        _ => Err(refusal!(
            "timeout-override {text:?} is not a duration above \
             zero; write one such as 90s, 10m or PT1H"
        )),
    }
}

fn without_iso_marks(text: &str) -> Option<String> {
    let Some(period) = text.strip_prefix('p') else {
        return Some(text.into());
    };
    let (date, time) = period.split_once('t').unwrap_or((period, ""));
    // Before the T, an M means months.
    if date.contains(['m', 'h', 's']) {
        return None;
    }
    Some(format!("{date}{time}"))
}

/// What a manifest says about a claim to wait for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    /// The StatefulSet that makes it, and the ordinal of its pod.
    pub set: Option<(String, u64)>,
    pub timeout: Option<Duration>,
    pub names_class: bool,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub timeout: Duration,
    pub settle: Duration,
    pub until_bound: bool,
    pub strict: bool,
    /// Finding no claim is a failure, as when a selector is mistyped.
    pub needs_a_claim: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Blocked,
    TimedOut,
    NothingMatched,
}

#[derive(Debug, Default)]
pub struct Round {
    pub judgements: BTreeMap<Key, Judgement>,
    pub unfinished: usize,
    pub warnings: Vec<String>,
    /// Nothing while the wait goes on.
    pub outcome: Option<Outcome>,
}

pub struct Wait {
    rules: Rules,
    /// Nothing stands for every claim that is seen.
    expected: Option<BTreeMap<Key, Expected>>,
    blocked_since: BTreeMap<Key, Duration>,
}

impl Wait {
    pub fn new(rules: Rules, expected: Option<BTreeMap<Key, Expected>>) -> Self {
        Self {
            rules,
            expected,
            blocked_since: BTreeMap::new(),
        }
    }

    pub fn assess(&mut self, judge: &Judge, elapsed: Duration) -> Round {
        let rules = &self.rules;
        let unstated = Expected::default();
        let targets: Vec<(&Key, &Expected)> = match &self.expected {
            Some(expected) => expected.iter().collect(),
            None => judge
                .facts
                .claims
                .keys()
                .map(|key| (key, &unstated))
                .collect(),
        };
        let mut round = Round::default();
        let mut blocked_since = BTreeMap::new();
        let mut settled = false;
        let mut late = false;
        for (key, expected) in targets {
            let mut judgement = judge.expected_claim(key, expected);
            if rules.strict {
                judgement = judgement.strict();
            }
            for warning in &judgement.warnings {
                round.warnings.push(match warning.reason {
                    Reason::SeveralDefaultClasses => warning.advice(),
                    _ => format!("{key}: {}", warning.advice()),
                });
            }
            let annotated = match judge.annotated_timeout(key).map(timeout_override) {
                Some(Ok(timeout)) => Some(timeout),
                Some(Err(error)) => {
                    round.warnings.push(format!("{key}: {error}"));
                    None
                }
                None => None,
            };
            let overdue = elapsed >= expected.timeout.or(annotated).unwrap_or(rules.timeout);
            match judgement.state() {
                State::Ready => {}
                State::AwaitingConsumer if !rules.until_bound => {}
                State::Blocked => {
                    let since = self.blocked_since.get(key).copied().unwrap_or(elapsed);
                    blocked_since.insert(key.clone(), since);
                    settled |= overdue || elapsed.saturating_sub(since) >= rules.settle;
                    round.unfinished += 1;
                }
                State::AwaitingConsumer | State::Progressing => {
                    late |= overdue;
                    round.unfinished += 1;
                }
            }
            round.judgements.insert(key.clone(), judgement);
        }
        self.blocked_since = blocked_since;
        round.outcome = if rules.needs_a_claim && round.judgements.is_empty() {
            let patience = rules.settle.min(rules.timeout);
            (elapsed >= patience).then_some(Outcome::NothingMatched)
        } else if round.unfinished == 0 {
            Some(Outcome::Done)
        } else if settled {
            Some(Outcome::Blocked)
        } else if late {
            Some(Outcome::TimedOut)
        } else {
            None
        };
        round
    }
}

impl Judge<'_> {
    fn annotated_timeout(&self, key: &Key) -> Option<&str> {
        let claim = self.facts.claims.get(key)?;
        TIMEOUT_OVERRIDES
            .iter()
            .find_map(|name| claim.meta.annotation(name))
    }
    fn expected_claim(&self, key: &Key, expected: &Expected) -> Judgement {
        let mut judgement = self.claim(key);
        if expected.names_class {
            judgement
                .warnings
                .retain(|warning| warning.reason != Reason::SeveralDefaultClasses);
        }
        let Some((name, ordinal)) = &expected.set else {
            return judgement;
        };
        // A StatefulSet makes its claims one pod at a time, each just before the pod.
        let set = self
            .facts
            .sets
            .get(&Key::new(&key.namespace, name))
            .filter(|set| set.ordinals.contains(ordinal));
        let coming = match judgement.reason {
            Reason::ClaimNotFound => set.is_some() || !self.facts.sees(Kind::StatefulSet),
            Reason::WaitForFirstConsumer => set.is_some(),
            _ => false,
        };
        if !coming {
            return judgement;
        }
        let event =
            set.and_then(|set| self.latest(&set.uid, &["FailedCreate", "SuccessfulCreate"]));
        let failure = match event {
            Some(event) if event.reason == "FailedCreate" => {
                format!(": {}", quoted(&event.message))
            }
            _ => String::new(),
        };
        let pod = derived::with_ordinal(name, *ordinal);
        let message = format!("StatefulSet {name} has yet to create pod {pod}{failure}.");
        Judgement {
            warnings: judgement.warnings,
            ..Reason::AwaitingStatefulSet.because(message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_kranes_durations() {
        for (text, seconds) in [
            ("45s", 45),
            ("3M", 180),
            (" 1h30m ", 5400),
            ("PT0.25H", 900),
            ("p1dt1s", 86_401),
            ("P1W", 604_800),
        ] {
            assert_eq!(
                timeout_override(text),
                Ok(Duration::from_secs(seconds)),
                "{text}"
            );
        }
        for text in ["", "0s", "-1s", "30", "P1M", "PT", "soon"] {
            assert!(timeout_override(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn no_text_panics(text in "[PTDHMSW0-9.,]{0,12}|\\PC*") {
            proptest::prop_assert_ne!(timeout_override(&text), Ok(Duration::ZERO));
        }
    }
}
