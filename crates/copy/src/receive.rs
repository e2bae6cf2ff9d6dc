//! The receiving end of a pass.

use crate::apply::Target;
use crate::control::{Control, Progress};
use crate::error::{Error, IoContext, Result};
use crate::frame::{FrameReader, FrameWriter};
use crate::link::Link;
use crate::message::{Change, Input, Request};
use crate::root::Root;
use crate::{manifest, tree};
use std::os::fd::OwnedFd;
use std::sync::mpsc::Receiver;
use std::time::Instant;

/// Runs one pass into `target`, which nothing else may be using, and puts it on stable storage.
/// Returns whether the sender vouched that the source held still.
pub fn receive(link: Link, target: Root, request: Request, control: &Control) -> Result<bool> {
    receive_with(link, target, request, control, None)
}

pub(crate) fn receive_with(
    link: Link,
    target: Root,
    request: Request,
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
    let outcome = control.run(close.clone(), || {
        out.put(&request);
        out.flush()?;
        await_acceptance(&mut input, target)?;
        control.report(Progress::default());
        std::thread::scope(|scope| {
            let list = || {
                let listed = manifest::write(target, request.drafted, out);
                // The sender would wait for the rest of the list.
                if listed.as_ref().is_err_and(Error::is_lasting) {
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
                (Err(Error::Link(_)), Err(cause)) if cause.is_lasting() => Err(cause),
                (outcome, _) => outcome,
            }
        })
    });
    close();
    let exact = outcome?;
    let synced = if target.is_image() {
        rustix::fs::fsync(to_sync)
    } else {
        rustix::fs::syncfs(to_sync)
    };
    synced.io_context("sync")?;
    Ok(exact)
}

fn refusal(message: &[u8], lasting: bool) -> Error {
    let text = String::from_utf8_lossy(message);
    Error::Refused {
        message: text
            .chars()
            .filter(|c| !c.is_control())
            .take(1000)
            .collect(),
        lasting,
    }
}

fn await_acceptance(input: &mut FrameReader, target: Root) -> Result<()> {
    input.next_frame()?;
    let mut frame = Input(input.unread());
    match frame.change()? {
        Change::Accept { image } if image == target.is_image() => {}
        Change::Accept { .. } => {
            return Err(refusal(
                b"an image and a folder cannot be copied into each other",
                true,
            ));
        }
        Change::Refuse { message, lasting } => return Err(refusal(message, lasting)),
        _ => return Err(Error::Protocol("changes before it accepted the request")),
    }
    input.leave(frame.0.len());
    Ok(())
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
                        total,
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
