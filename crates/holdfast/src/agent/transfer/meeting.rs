//! Brings the passes that share one instant together, so that each reads its volume inside the same pause.

use holdfast_copy::Party;
use parking_lot::{Condvar, Mutex};
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Less than a receiver waits for a silent sender.
const GATHERING: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoInstant {
    /// Nothing is wrong, and a later try will do.
    NotYet,
    /// The cause and the remedy.
    Missed(String),
}

pub type Verdict = Result<(), NoInstant>;

/// `Member` is what each tells the last to come.
pub struct Meetings<Member>(Mutex<HashMap<Party, Weak<Meeting<Member>>>>);

struct Meeting<Member> {
    state: Mutex<State<Member>>,
    changed: Condvar,
}

struct State<Member> {
    phase: Phase,
    members: Vec<Member>,
    /// Of those who have done their reading.
    verdicts: Vec<Verdict>,
}

#[derive(Clone, PartialEq)]
enum Phase {
    Gathering,
    Pausing,
    Still { is_paused: bool },
    Over(Verdict),
}

impl<Member> Default for Meetings<Member> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Member> Meetings<Member> {
    /// Waits for the others, runs `read` while all hold still, and gives the verdict, which is the same for all.
    ///
    /// Only the last to come calls `hold`, which is given the members and a way to have them all read. That and `read`
    /// are told whether anything had to be paused. If there is no stillness, `read` is not called.
    pub fn attend(
        &self,
        party: Party,
        member: Member,
        hold: impl FnOnce(&[Member], Box<dyn FnOnce(bool) -> Verdict + '_>) -> Verdict,
        read: impl FnOnce(bool) -> Verdict,
    ) -> Verdict {
        let meeting = self.find(party);
        let Some(members) = meeting.join(party, member)? else {
            return meeting.follow(read);
        };
        let verdict = hold(
            &members,
            Box::new(|is_paused| {
                meeting.enter(Phase::Still { is_paused });
                let own = read(is_paused);
                own.and(meeting.await_verdicts(members.len() - 1))
            }),
        );
        meeting.enter(Phase::Over(verdict.clone()));
        verdict
    }

    fn find(&self, party: Party) -> Arc<Meeting<Member>> {
        let mut meetings = self.0.lock();
        meetings.retain(|_, meeting| meeting.strong_count() > 0);
        if let Some(meeting) = meetings.get(&party).and_then(Weak::upgrade) {
            return meeting;
        }
        let state = State {
            phase: Phase::Gathering,
            members: Vec::new(),
            verdicts: Vec::new(),
        };
        let meeting = Arc::new(Meeting {
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        meetings.insert(party, Arc::downgrade(&meeting));
        meeting
    }
}

impl<Member> Meeting<Member> {
    /// Gives all members to the last one.
    fn join(&self, party: Party, member: Member) -> Result<Option<Vec<Member>>, NoInstant> {
        let mut state = self.state.lock();
        if state.phase != Phase::Gathering {
            return Err(NoInstant::NotYet);
        }
        state.members.push(member);
        if (state.members.len() as u64) < party.members {
            return Ok(None);
        }
        state.phase = Phase::Pausing;
        Ok(Some(std::mem::take(&mut state.members)))
    }

    fn enter(&self, phase: Phase) {
        self.state.lock().phase = phase;
        self.changed.notify_all();
    }

    fn await_verdicts(&self, count: usize) -> Verdict {
        let mut state = self.state.lock();
        self.changed
            .wait_while(&mut state, |state| state.verdicts.len() < count);
        state.verdicts.drain(..).collect()
    }

    fn follow(&self, read: impl FnOnce(bool) -> Verdict) -> Verdict {
        let mut state = self.state.lock();
        self.changed.wait_while_for(
            &mut state,
            |state| state.phase == Phase::Gathering,
            GATHERING,
        );
        if state.phase == Phase::Gathering {
            let why = "another volume of its group was not ready in time; see whether that one is healthy";
            state.phase = Phase::Over(Err(NoInstant::Missed(why.into())));
            self.changed.notify_all();
        }
        self.changed
            .wait_while(&mut state, |state| state.phase == Phase::Pausing);
        if let Phase::Still { is_paused } = state.phase {
            let verdict = parking_lot::MutexGuard::unlocked(&mut state, || read(is_paused));
            state.verdicts.push(verdict);
            self.changed.notify_all();
        }
        loop {
            if let Phase::Over(verdict) = &state.phase {
                return verdict.clone();
            }
            self.changed.wait(&mut state);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

    /// Three meet, and the second has this to say of its reading. Gives their verdicts, and how many read in the pause.
    fn meet(can_pause: bool, second: Verdict) -> (Vec<Verdict>, u32) {
        let meetings = Meetings::default();
        let is_still = AtomicBool::new(false);
        let readings = AtomicU32::new(0);
        let attend = |member: u8| {
            meetings.attend(
                Party {
                    number: 7,
                    members: 3,
                },
                member,
                |members, read_all| {
                    assert_eq!(members.len(), 3);
                    if !can_pause {
                        return Err(NoInstant::NotYet);
                    }
                    is_still.store(true, SeqCst);
                    let verdict = read_all(true);
                    is_still.store(false, SeqCst);
                    verdict
                },
                |_| {
                    readings.fetch_add(is_still.load(SeqCst).into(), SeqCst);
                    if member == 1 { second.clone() } else { Ok(()) }
                },
            )
        };
        let verdicts = std::thread::scope(|scope| {
            let threads = [0, 1, 2].map(|member| scope.spawn(move || attend(member)));
            threads.map(|thread| thread.join().unwrap()).into()
        });
        (verdicts, readings.into_inner())
    }

    #[test]
    fn all_read_inside_one_pause_and_get_one_verdict() {
        let missed = Err(NoInstant::Missed("no room".into()));
        assert_eq!(meet(true, Ok(())), (vec![Ok(()); 3], 3));
        assert_eq!(meet(true, missed.clone()), (vec![missed; 3], 3));
        assert_eq!(meet(false, Ok(())), (vec![Err(NoInstant::NotYet); 3], 0));
    }
}
