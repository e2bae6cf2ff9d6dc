//! A copy within one node: the same two ends, joined by a socket pair, sharing blocks where the filesystem can.

use crate::error::IoContext;
use crate::receive::receive_with;
use crate::{Control, Error, Link, Request, Result, Root, Sender, tree};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{SyncSender, sync_channel};

/// How many reflinked files may wait, each holding a descriptor.
const QUEUE: usize = 64;

/// Runs one pass into `target`. `serve` is given the sending end, on a thread of its own, as for a remote receiver.
pub fn copy_locally(
    target: Root,
    request: Request,
    control: &Control,
    serve: impl FnOnce(Sender, Request) + Send,
) -> Result<bool> {
    let (near, far) = UnixStream::pair().map_err(Error::Link)?;
    let near = Link::over(near).map_err(Error::Link)?;
    let far = Link::over(far).map_err(Error::Link)?;
    let (queue, waiting) = sync_channel(QUEUE);
    let reflinks = match target {
        Root::Tree(root) => Some(Reflinks {
            folder: Some(tree::open_folder(root, b".")?),
            queue,
            count: 0,
        }),
        Root::Image(_) => None,
    };
    std::thread::scope(|scope| {
        let send = move || {
            if let Ok((mut sender, request)) = Sender::accept(far) {
                sender.reflinks = reflinks;
                serve(sender, request);
            }
        };
        std::thread::Builder::new()
            .spawn_scoped(scope, send)
            .io_context("start a thread to read")?;
        receive_with(near, target, request, control, Some(waiting))
    })
}

/// Makes `target` share all of `source`'s blocks as they are at one instant, even while a loop device writes to it.
/// False if the filesystem cannot.
pub fn reflink(source: BorrowedFd, target: BorrowedFd) -> Result<bool> {
    match fs::ioctl_ficlone(target, source) {
        Err(Errno::XDEV | Errno::NOTSUP | Errno::INVAL | Errno::NOTTY) => Ok(false),
        other => other.map(|()| true).io_context("reflink"),
    }
}

/// Nameless reflinked files, on their way from the sender to the receiver.
pub(crate) struct Reflinks {
    /// The target, until it turns out to have no reflinks.
    folder: Option<OwnedFd>,
    queue: SyncSender<OwnedFd>,
    count: usize,
}

impl Reflinks {
    /// Whatever stops a reflink, an ordinary copy is tried, and reports its own errors.
    pub fn clone_of(&mut self, file: BorrowedFd) -> Option<OwnedFd> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let nameless = fs::openat(self.folder.as_ref()?, ".", flags, Mode::RUSR | Mode::WUSR).ok();
        let copy = nameless.filter(|copy| reflink(file, copy.as_fd()).unwrap_or(false));
        match copy {
            Some(_) => self.count += 1,
            None if self.count == 0 => self.folder = None,
            None => {}
        }
        copy
    }

    pub fn queue_is_due(&self) -> bool {
        self.count.is_multiple_of(QUEUE / 2)
    }

    pub fn hand_over(&self, copy: OwnedFd) -> Result<()> {
        self.queue.send(copy).map_err(|_| Error::Cancelled)
    }
}
