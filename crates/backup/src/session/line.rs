//! One end of a link, which many threads can use. One thread of its own listens, and another shows that it is alive.

use super::frame::{self, LONGEST_PAYLOAD, breach, broken};
use super::message::{Call, Greeting, Message, Order, Progress, Request, Taken, VERSION};
use crate::error::{Error, Result};
use holdfast_copy::{Closer, Control, Link};
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::value::RawValue;
use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// So many requests may be unanswered.
pub const IN_FLIGHT: usize = 4;
/// And so much they may weigh together: the largest object, with ordinary packs beside it.
const BYTES_IN_FLIGHT: usize = LONGEST_PAYLOAD + (96 << 20);
const BEAT: Duration = Duration::from_millis(500);
/// How often a request that waits looks for a cancel.
const WHILE_WAITING: Duration = Duration::from_millis(100);

/// It hangs up when it is dropped.
pub struct Line(Arc<Shared>);

pub struct Shared {
    writer: Mutex<Box<dyn Write + Send>>,
    close: Closer,
    state: Mutex<State>,
    changed: Condvar,
    /// It is cancelled when the line ends. A cancel ends the requests of this end, and leaves the line open.
    pub control: Arc<Control>,
    /// What this end tells the other.
    pub progress: Mutex<Progress>,
}

struct State {
    /// The agent's last word, or why the line ended without one.
    ending: Option<Result<Option<Taken>>>,
    heard: Progress,
    last_number: u64,
    /// This end's requests.
    asked: HashMap<u64, Asked>,
    /// When the last of them was made or answered.
    used_at: Instant,
    /// The other end's requests, which no thread has taken yet.
    waiting: VecDeque<(Request, Vec<u8>)>,
    /// The weight of the other end's requests whose answers have not set out.
    owed: usize,
}

struct Asked {
    call: Call,
    weight: usize,
    answer: Option<Result<Vec<u8>>>,
}

impl State {
    fn may_ask(&self, weight: usize) -> bool {
        let in_flight: usize = self.asked.values().map(|asked| asked.weight).sum();
        self.asked.len() < IN_FLIGHT && in_flight + weight <= BYTES_IN_FLIGHT
    }

    /// Decides on a message before its payload takes any memory.
    fn admit(&mut self, message: &Message, payload: usize) -> Result<()> {
        match message {
            Message::Beat(_) | Message::Finished(_) => frame::check_payload(payload, 0),
            Message::Request(request) => {
                frame::check_payload(payload, request.call.longest_payload())?;
                self.owed += request.call.weight(payload);
                if self.waiting.len() >= IN_FLIGHT || self.owed > BYTES_IN_FLIGHT {
                    return Err(breach("too many requests or bytes at once"));
                }
                Ok(())
            }
            Message::Answer { number, outcome } => {
                let open = self
                    .asked
                    .get(number)
                    .filter(|asked| asked.answer.is_none());
                let call = open.ok_or_else(|| breach("an answer to no request"))?.call;
                let most = if outcome.is_ok() {
                    call.longest_answer()
                } else {
                    0
                };
                frame::check_payload(payload, most)
            }
        }
    }
}

/// When a line ends by itself.
#[derive(Clone, Copy)]
pub struct Patience {
    pub while_unused: Duration,
    pub for_an_answer: Duration,
}

impl Line {
    pub fn dial(link: Link, order: &Order, patience: Option<Patience>) -> Result<Self> {
        let (reader, mut writer, close) = link.into_parts();
        let greeting = Greeting {
            version: VERSION,
            order,
        };
        frame::write(&mut writer, &greeting, &[])?;
        Self::start(reader, writer, close, Arc::default(), patience)
    }

    /// An order that cannot be read still leaves a line on which to say so.
    pub fn pick_up(link: Link, control: Arc<Control>) -> Result<(Self, Result<Order>)> {
        let (mut reader, writer, close) = link.into_parts();
        let (greeting, payload) = frame::read_message::<Greeting<Box<RawValue>>>(&mut reader)?;
        frame::check_payload(payload, 0)?;
        let order = match greeting.version {
            VERSION => frame::parse(greeting.order.get().as_bytes()),
            other => Err(Error::Failed(format!(
                "the controller speaks version {other} of the backup protocol, and this agent {VERSION}; upgrade the older one"
            ))),
        };
        Ok((Self::start(reader, writer, close, control, None)?, order))
    }

    fn start(
        mut reader: Box<dyn Read + Send>,
        writer: Box<dyn Write + Send>,
        close: Closer,
        control: Arc<Control>,
        patience: Option<Patience>,
    ) -> Result<Self> {
        let line = Self(Arc::new(Shared {
            writer: Mutex::new(writer),
            close,
            state: Mutex::new(State {
                ending: None,
                heard: Progress::default(),
                last_number: 0,
                asked: HashMap::new(),
                used_at: Instant::now(),
                waiting: VecDeque::new(),
                owed: 0,
            }),
            changed: Condvar::new(),
            control,
            progress: Mutex::default(),
        }));
        let listening = line.0.clone();
        spawn(move || listening.end(listening.listen(&mut reader)))?;
        let beating = line.0.clone();
        spawn(move || beating.beat(patience))?;
        Ok(line)
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let builder = std::thread::Builder::new().name("backup-link".into());
    builder.spawn(work).map(drop).map_err(broken)
}

impl Deref for Line {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.end(Err(Error::Cancelled));
    }
}

impl Shared {
    /// Only the first ending counts.
    pub fn end(&self, ending: Result<Option<Taken>>) {
        self.state.lock().ending.get_or_insert(ending);
        self.changed.notify_all();
        self.control.cancel();
        (self.close)();
    }

    /// Nothing if the line is still open after that time.
    pub fn await_ending(&self, longest: Duration) -> Option<Result<Option<Taken>>> {
        let mut state = self.state.lock();
        self.changed
            .wait_while_for(&mut state, |state| state.ending.is_none(), longest);
        state.ending.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().ending.is_some()
    }

    /// The other end's progress.
    pub fn heard(&self) -> Progress {
        self.state.lock().heard.clone()
    }

    /// A failure ends the line, which is how the caller learns of it.
    pub fn send(&self, message: &Message, payload: &[u8]) {
        let written = frame::write(&mut *self.writer.lock(), message, payload);
        if let Err(error) = written {
            self.end(Err(error));
        }
    }

    pub fn answer(&self, number: u64, weight: usize, answer: Result<Vec<u8>>) {
        let (outcome, bytes) = match answer {
            Ok(bytes) => (Ok(()), bytes),
            Err(error) => (Err(error), Vec::new()),
        };
        let mut writer = self.writer.lock();
        // Any sooner, answers could pile up for an end that does not read. Any later, its next request could come first.
        self.state.lock().owed -= weight;
        let written = frame::write(&mut *writer, &Message::Answer { number, outcome }, &bytes);
        drop(writer);
        if let Err(error) = written {
            self.end(Err(error));
        }
    }

    pub fn ask(&self, store: usize, path: &str, call: Call, payload: &[u8]) -> Result<Vec<u8>> {
        let weight = call.weight(payload.len());
        let mut state = self.state.lock();
        while !state.may_ask(weight) {
            self.wait(&mut state)?;
        }
        state.last_number += 1;
        let number = state.last_number;
        state.asked.insert(
            number,
            Asked {
                call,
                weight,
                answer: None,
            },
        );
        state.used_at = Instant::now();
        let request = Message::Request(Request {
            number,
            store,
            path: path.into(),
            call,
        });
        MutexGuard::unlocked(&mut state, || self.send(&request, payload));
        loop {
            let asked = state.asked.get_mut(&number);
            if let Some(answer) = asked.and_then(|asked| asked.answer.take()) {
                state.asked.remove(&number);
                self.changed.notify_all();
                return answer;
            }
            self.wait(&mut state)?;
        }
    }

    fn wait(&self, state: &mut MutexGuard<State>) -> Result<()> {
        match &state.ending {
            Some(Err(error)) => return Err(error.clone()),
            Some(Ok(_)) => return Err(breach("an end before an answer")),
            None if self.control.is_cancelled() => return Err(Error::Cancelled),
            None => {}
        }
        self.changed.wait_for(state, WHILE_WAITING);
        Ok(())
    }

    /// Nothing once the line has ended.
    pub fn next_request(&self) -> Option<(Request, Vec<u8>)> {
        let mut state = self.state.lock();
        while state.ending.is_none() {
            if let Some(request) = state.waiting.pop_front() {
                return Some(request);
            }
            self.changed.wait(&mut state);
        }
        None
    }

    /// It waits for nothing but the link, so it always hears the other end's beats.
    fn listen(&self, reader: &mut dyn Read) -> Result<Option<Taken>> {
        loop {
            let (message, length) = frame::read_message(reader)?;
            self.state.lock().admit(&message, length)?;
            let payload = frame::read_bytes(reader, length)?;
            let mut state = self.state.lock();
            match message {
                Message::Beat(progress) => state.heard = progress,
                Message::Request(request) => state.waiting.push_back((request, payload)),
                Message::Answer { number, outcome } => {
                    if let Some(asked) = state.asked.get_mut(&number) {
                        asked.answer = Some(outcome.map(|()| payload));
                    }
                    state.used_at = Instant::now();
                }
                Message::Finished(outcome) => return outcome,
            }
            self.changed.notify_all();
        }
    }

    fn beat(&self, patience: Option<Patience>) {
        while self.await_ending(BEAT).is_none() {
            if let Some(error) = patience.and_then(|patience| self.overdue(patience)) {
                return self.end(Err(error));
            }
            let progress = self.progress.lock().clone();
            self.send(&Message::Beat(progress), &[]);
        }
    }

    fn overdue(&self, patience: Patience) -> Option<Error> {
        let state = self.state.lock();
        let (longest, why) = if state.asked.is_empty() {
            (
                patience.while_unused,
                "the connection to the agent was closed as unused",
            )
        } else {
            (
                patience.for_an_answer,
                "the backup folder does not answer; check its mount on the nodes",
            )
        };
        (state.used_at.elapsed() > longest).then(|| Error::Unavailable(why.into()))
    }
}
