//! What a sender says before its changes: what it has scanned, if anything, and whether it accepts the request.

use crate::control::{Control, Progress};
use crate::error::{Error, Result};
use crate::frame::FrameReader;
use crate::message::{Change, Input};
use crate::replica::{Replica, Tracking};
use crate::root::Root;
use crate::scope::{Scope, ScopeWriter};
use holdfast_track::Checkpoint;

const OUT_OF_PLACE: Error = Error::Protocol("changes before it accepted the request");

pub struct Preamble {
    pub checkpoint: Option<Checkpoint>,
    pub scope: Option<Scope>,
    pub tracking: Tracking,
}

fn printable(message: &[u8]) -> String {
    let text = String::from_utf8_lossy(message);
    text.chars()
        .filter(|c| !c.is_control())
        .take(1000)
        .collect()
}

pub fn refusal(message: &[u8], lasting: bool) -> Error {
    Error::Refused {
        message: printable(message),
        lasting,
    }
}

pub fn read(
    input: &mut FrameReader,
    target: Root,
    replica: Option<&mut Replica>,
    control: &Control,
) -> Result<Preamble> {
    let mut reader = Reader {
        replica,
        checkpoint: None,
        scope: None,
        tracking: Tracking::default(),
    };
    loop {
        while input.unread().is_empty() {
            input.next_frame()?;
        }
        let mut frame = Input(input.unread());
        let change = frame.change()?;
        let left = frame.0.len();
        match change {
            Change::Accept { image } if image == target.is_image() => {
                input.leave(left);
                return reader.finish();
            }
            Change::Accept { .. } => {
                let message = b"an image and a folder cannot be copied into each other";
                return Err(refusal(message, true));
            }
            Change::Refuse { message, lasting } => return Err(refusal(message, lasting)),
            Change::Progress { files, .. } => control.report(Progress {
                files,
                ..Progress::default()
            }),
            other => reader.note(other)?,
        }
        input.leave(left);
    }
}

struct Reader<'a> {
    replica: Option<&'a mut Replica>,
    checkpoint: Option<Checkpoint>,
    scope: Option<ScopeWriter>,
    tracking: Tracking,
}

impl Reader<'_> {
    fn note(&mut self, change: Change) -> Result<()> {
        let replica = self.replica.as_deref().ok_or(OUT_OF_PLACE)?;
        match change {
            Change::Caveat(text) => self.tracking.caveat = Some(printable(text)),
            Change::Missed(text) => self.tracking.miss = Some(printable(text)),
            Change::Patched(checkpoint) if replica.checkpoint.is_some() => {
                self.tracking.is_patch = true;
                self.checkpoint = Some(checkpoint);
            }
            Change::Scanned {
                checkpoint,
                is_scoped: false,
            } => self.checkpoint = Some(checkpoint),
            Change::Scanned { checkpoint, .. } if replica.checkpoint.is_some() => {
                let scratch = replica.scratch.as_ref().ok_or(OUT_OF_PLACE)?;
                let scope = ScopeWriter::new(scratch).map_err(Error::Link);
                self.scope = Some(self.or_stop_following(scope)?);
                self.checkpoint = Some(checkpoint);
            }
            Change::Scope(wanted) => {
                let kept = self.scope.as_mut().ok_or(OUT_OF_PLACE)?.put(&wanted);
                self.or_stop_following(kept)?;
            }
            _ => return Err(OUT_OF_PLACE),
        }
        Ok(())
    }

    /// A target whose node has no room for a scope can still be filled by passes that compare everything.
    fn or_stop_following<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let (Err(_), Some(replica)) = (&outcome, &mut self.replica) {
            replica.scratch = None;
        }
        outcome
    }

    fn finish(mut self) -> Result<Preamble> {
        let scope = self.scope.take().map(ScopeWriter::finish).transpose();
        let scope = self.or_stop_following(scope)?;
        let tracking = Tracking {
            is_tracked: self.checkpoint.is_some(),
            is_incremental: scope.is_some() || self.tracking.is_patch,
            ..self.tracking
        };
        Ok(Preamble {
            checkpoint: self.checkpoint,
            scope,
            tracking,
        })
    }
}
