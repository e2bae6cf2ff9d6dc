//! How `wait` and `why` both show the judgement of a claim.

use super::terminal::Tone;
use holdfast_plan::base::object::Key;
use holdfast_plan::diagnosis::{Judgement, State};
use serde_json::{Value, json};

pub fn item(key: &Key, judgement: &Judgement) -> Value {
    json!({
        "namespace": key.namespace,
        "name": key.name,
        "state": judgement.state(),
        "reason": judgement.reason,
        "message": judgement.advice(),
    })
}

pub fn tone(state: State) -> Tone {
    match state {
        State::Ready | State::AwaitingConsumer => Tone::Good,
        State::Progressing => Tone::Warning,
        State::Blocked => Tone::Bad,
    }
}
