//! The receiving end of a pass.

use crate::apply::Target;
use crate::control::{Control, Progress};
use crate::error::{Error, IoContext, Result};
use crate::frame::{FrameReader, FrameWriter};
use crate::link::{Closer, Link};
use crate::message::{Change, Following, Form, Input, Request};
use crate::preamble::{self, Preamble, refusal};
use crate::replica::{Replica, Tracking};
use crate::root::Root;
use crate::staged::Staging;
use crate::{manifest, tree};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::Receiver;

/// Runs one pass into `target`, which nothing else may be using, and puts it on stable storage.
/// Returns whether the sender vouched that the source held still.
pub fn receive(
    link: Link,
    target: Root,
    request: Request,
    replica: Option<&mut Replica>,
    control: &Control,
) -> Result<bool> {
    receive_with(
        link,
        target,
        request,
        replica,
        control,
        Delivery::Direct(None),
    )
}

/// The same, but the changes go to an empty file for [`crate::replay`], which the caller syncs. The replica then stands
/// for the target as it will be, so only a patch may follow before that.
pub fn stage(
    link: Link,
    target: Root,
    request: Request,
    replica: &mut Replica,
    control: &Control,
    file: &File,
) -> Result<bool> {
    receive_with(
        link,
        target,
        request,
        Some(replica),
        control,
        Delivery::Staged(file),
    )
}

pub(crate) enum Delivery<'a> {
    /// With the reflinked files of a sender in this process.
    Direct(Option<Receiver<OwnedFd>>),
    Staged(&'a File),
}

enum Destination {
    Target(Target),
    Staging(Staging),
}

pub(crate) fn receive_with(
    link: Link,
    target: Root,
    request: Request,
    mut replica: Option<&mut Replica>,
    control: &Control,
    delivery: Delivery,
) -> Result<bool> {
    let mut input = FrameReader::new(link.reader);
    let mut out = FrameWriter::new(link.writer);
    let close = link.closer;
    let is_staged = matches!(delivery, Delivery::Staged(_));
    let durable = target.open_for_sync()?;
    if let Some(replica) = &mut replica {
        replica.check_place(&durable).io_context("examine")?;
    }
    let outcome = control.run(close.clone(), || {
        out.put(&request);
        if let Some(replica) = replica.as_ref().filter(|it| it.scratch.is_some()) {
            out.put(&Following {
                since: replica.checkpoint,
                form: request.form, }); } else if request.form != Form::Compared {
 // The sender would take it for a request to compare, and vouch for an instant of its own.
 return Err(refusal(b"the target's node has no room for lists of changes in the kubelet's folder; free some, and restart its agent", false)); }
        out.flush()?;
        let Preamble {
            checkpoint,
            scope,
            mut tracking,
        } = preamble::read(&mut input, target, replica.as_deref_mut(), control)?;
        if let Some(replica) = &mut replica {
            // From here until the sync, the target is what no scan describes.
            replica.checkpoint = None;
        }
        control.report(Progress::default());
        let is_patch = tracking.is_patch;
        let destination = match delivery {
            Delivery::Staged(file) => Destination::Staging(Staging::new(target, file)?),
            Delivery::Direct(_) if is_patch => Destination::Target(Target::replacing(target)?),
            Delivery::Direct(reflinks) => Destination::Target(Target::new(target, reflinks)?),
        };
        let take = || take_all(&mut input, destination, &mut tracking, control);
        let exact = if is_patch {
            tree::on_deep_thread(take)?
        } else {
            let by_pages = is_staged && scope.is_some();
            let list = || manifest::write(target, request.drafted, by_pages, scope, out);
            list_and_take(list, take, &close)?
        };
        Ok((exact, checkpoint, tracking))
    });
    close();
    let (exact, checkpoint, tracking) = outcome?;
    if !is_staged {
        target.at(durable.as_fd()).sync()?;
    }
    if let Some(replica) = replica {
        replica.checkpoint = checkpoint;
        replica.tracking = tracking;
    }
    Ok(exact)
}

/// Runs the receiver's two directions at once.
fn list_and_take(
    list: impl FnOnce() -> Result<()> + Send,
    take: impl FnOnce() -> Result<bool> + Send,
    close: &Closer,
) -> Result<bool> {
    std::thread::scope(|scope| {
        let list = || {
            let listed = list();
            // The sender would wait for the rest of the list.
            if listed.as_ref().is_err_and(is_own) {
                close();
            }
            listed
        };
        let listing = tree::deep_thread()
            .spawn_scoped(scope, list)
            .io_context("start a thread to read")?;
        let outcome = tree::on_deep_thread(take);
        close();
        match (outcome, tree::join(listing)) {
            (Err(Error::Link(_)), Err(cause)) if is_own(&cause) => Err(cause),
            (outcome, _) => outcome,
        }
    })
}

/// The list failed for a reason of its own, and not because the connection did.
fn is_own(error: &Error) -> bool {
    !matches!(error, Error::Link(_))
}

fn take_all(
    input: &mut FrameReader,
    mut destination: Destination,
    tracking: &mut Tracking,
    control: &Control,
) -> Result<bool> {
    let mut progress = Progress::default();

    loop {
        let mut frame = Input(input.unread());
        control.pace(frame.0.len())?;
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
                Change::Unchanged => tracking.is_unchanged = true,
                Change::Differed(files) => tracking.silent_differences = files,
                Change::DifferedAtRest(rest) => tracking.differed_at_rest = Some(rest),
                Change::Seal { .. } if !destination.is_whole() => {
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
                    destination.take(change)?;
                }
            }
        }
        control.report(progress);
        input.next_frame()?;
    }
}

impl Destination {
    fn take(&mut self, change: Change) -> Result<()> {
        match self {
            Self::Target(target) => target.apply(change),
            Self::Staging(staging) => staging.put(change),
        }
    }

    fn is_whole(&self) -> bool {
        match self {
            Self::Target(target) => target.is_whole(),
            Self::Staging(staging) => staging.is_whole(),
        }
    }
}
