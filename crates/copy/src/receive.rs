//! The receiving end of a pass.

use crate::apply::Target;
use crate::control::{Control, Progress};
use crate::error::{Error, IoContext, Result};
use crate::frame::{FrameReader, FrameWriter};
use crate::link::Link;
use crate::message::{Change, Following, Input, Request};
use crate::preamble::{self, Preamble, refusal};
use crate::replica::Replica;
use crate::root::Root;
use crate::{manifest, tree};
use std::os::fd::OwnedFd;
use std::sync::mpsc::Receiver;
use std::time::Instant;

/// Runs one pass into `target`, which nothing else may be using, and puts it on stable storage.
/// Returns whether the sender vouched that the source held still.
pub fn receive(
    link: Link,
    target: Root,
    request: Request,
    replica: Option<&mut Replica>,
    control: &Control,
) -> Result<bool> {
    receive_with(link, target, request, replica, control, None)
}

pub(crate) fn receive_with(
    link: Link,
    target: Root,
    request: Request,
    mut replica: Option<&mut Replica>,
    control: &Control,
    reflinks: Option<Receiver<OwnedFd>>,
) -> Result<bool> {
    let mut input = FrameReader::new(link.reader);
    let mut out = FrameWriter::new(link.writer);
    let close = link.closer;
    // Opened first, since a sync reports the write errors that happened after its descriptor was opened.
    let to_sync = match target {
        Root::Tree(root) => tree::open_folder(root, b".")?,
        Root::Image(file) => file.try_clone_to_owned().io_context("open")?,
    };
    if let Some(replica) = &mut replica {
        replica.check_place(&to_sync).io_context("examine")?;
    }
    let outcome = control.run(close.clone(), || {
        out.put(&request);
        if let Some(replica) = replica.as_ref().filter(|it| it.scratch.is_some()) {
            out.put(&Following {
                since: replica.checkpoint,
            });
        }
        out.flush()?;
        let Preamble {
            checkpoint,
            scope: wanted,
            tracking,
        } = preamble::read(&mut input, target, replica.as_deref_mut(), control)?;
        if let Some(replica) = &mut replica {
            // From here until the sync, the target is what no scan describes.
            replica.checkpoint = None;
        }
        control.report(Progress::default());
        let exact = std::thread::scope(|scope| {
            let list = || {
                let listed = manifest::write(target, request.drafted, wanted, out);
                // The sender would wait for the rest of the list.
                if listed.as_ref().is_err_and(is_own) {
                    close();
                }
                listed
            };
            let listing = tree::deep_thread()
                .spawn_scoped(scope, list)
                .io_context("start a thread to read")?;
            let apply = || apply_all(&mut input, Target::new(target, reflinks)?, control);
            let outcome = std::thread::scope(|scope| {
                tree::deep_thread()
                    .spawn_scoped(scope, apply)
                    .io_context("start a thread to write")
                    .and_then(tree::join)
            });
            close();
            match (outcome, tree::join(listing)) {
                (Err(Error::Link(_)), Err(cause)) if is_own(&cause) => Err(cause),
                (outcome, _) => outcome,
            }
        })?;
        Ok((exact, checkpoint, tracking))
    });
    close();
    let (exact, checkpoint, tracking) = outcome?;
    let synced = if target.is_image() {
        rustix::fs::fsync(to_sync)
    } else {
        rustix::fs::syncfs(to_sync)
    };
    synced.io_context("sync")?;
    if let Some(replica) = replica {
        replica.checkpoint = checkpoint;
        replica.tracking = tracking;
    }
    Ok(exact)
}

/// The list failed for a reason of its own, and not because the connection did.
fn is_own(error: &Error) -> bool {
    !matches!(error, Error::Link(_))
}

fn apply_all(input: &mut FrameReader, mut target: Target, control: &Control) -> Result<bool> {
    let mut progress = Progress::default();
    let mut paid_until = Instant::now();
    loop {
        let mut frame = Input(input.unread());
        control.pace(&mut paid_until, frame.0.len())?;
        while !frame.0.is_empty() {
            match frame.change()? {
                Change::Refuse { message, lasting } => return Err(refusal(message, lasting)),
                Change::Progress { done, total, files } => {
                    progress = Progress {
                        done,
                        // The source may have grown since it was measured.
                        total: total.max(done),
                        files,
                        ..progress
                    }
                }
                Change::Seal { .. } if !target.is_whole() => {
                    return Err(Error::Protocol("a seal before the end"));
                }
                Change::Seal { exact } => {
                    control.report(progress);
                    return Ok(exact);
                }
                change => {
                    if let Change::Data { bytes, .. } = change {
                        progress.sent += bytes.len() as u64;
                    }
                    target.apply(change)?;
                }
            }
        }
        control.report(progress);
        input.next_frame()?;
    }
}
