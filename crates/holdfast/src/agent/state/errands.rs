//! Work that may never end, as on a disk that hangs. Each place has at most one thread stuck in it.

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

/// Their threads are not the runtime's, which the agent's exit would wait for.
#[derive(Default)]
pub struct Errands {
    busy: Arc<Mutex<BTreeSet<String>>>,
}

pub struct Errand<T> {
    answers: Receiver<T>,
    answer: Option<T>,
}

impl Errands {
    /// If the last errand to `place` has not ended, this one does not run, and is known at once to have no answer.
    pub fn start<T: Send + 'static>(
        &self,
        place: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Errand<T> {
        let (tell, answers) = channel();
        if self.busy.lock().insert(place.into()) {
            let busy = self.busy.clone();
            let own = place.to_owned();
            let started = std::thread::Builder::new().spawn(move || {
                let answer = work();
                busy.lock().remove(&own);
                let _ = tell.send(answer);
            });
            if let Err(error) = started {
                tracing::warn!(%error, "cannot start a thread");
                self.busy.lock().remove(place);
            }
        }
        Errand {
            answers,
            answer: None,
        }
    }

    pub fn is_busy(&self, place: &str) -> bool {
        self.busy.lock().contains(place)
    }
}

impl<T> Errand<T> {
    /// Blocks until it has ended, or until the deadline.
    pub fn wait(&mut self, deadline: Instant) {
        if self.answer.is_none() {
            let patience = deadline.saturating_duration_since(Instant::now());
            self.answer = self.answers.recv_timeout(patience).ok();
        }
    }

    pub fn answer_by(mut self, deadline: Instant) -> Option<T> {
        self.wait(deadline);
        self.answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_place_that_hangs_is_waited_for_once_and_holds_up_no_other() {
        let errands = Errands::default();
        let later = Instant::now() + Duration::from_secs(600);
        let (release, hang) = channel::<()>();
        let mut stuck = errands.start("a", move || hang.recv().is_ok());
        stuck.wait(Instant::now());
        assert_eq!(errands.start("a", || 1).answer_by(later), None);
        assert_eq!(errands.start("b", || 2).answer_by(later), Some(2));
        release.send(()).unwrap();
        assert_eq!(stuck.answer_by(later), Some(true));
        assert_eq!(errands.start("a", || 3).answer_by(later), Some(3));
    }
}
