//! A copy within one node: the same two ends, joined by a socket pair, sharing blocks where the filesystem can.

use crate::control::Control;
use crate::error::{Error, IoContext, Result};
use crate::link::Link;
use crate::message::Request;
use crate::receive::Delivery;
use crate::receive::receive_with;
use crate::reflink::{QUEUE, Reflinks};
use crate::replica::Replica;
use crate::root::Root;
use crate::send::Sender;
use crate::tree;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::sync_channel;

/// Runs one pass into `target`. `serve` is given the sending end, on a thread of its own, as for a remote receiver.
pub fn copy_locally(
    target: Root,
    request: Request,
    replica: Option<&mut Replica>,
    control: &Control,
    serve: impl FnOnce(Sender, Request) + Send,
) -> Result<bool> {
    let (near, far) = UnixStream::pair().map_err(Error::Link)?;
    let near = Link::over(near).map_err(Error::Link)?;
    let far = Link::over(far).map_err(Error::Link)?;
    let (queue, waiting) = sync_channel(QUEUE);
    let reflinks = match target {
        Root::Tree(root) => Some(Reflinks::new(tree::open_folder(root, b".")?, queue)),
        Root::Image(_) => None,
    };
    std::thread::scope(|scope| {
        let send = move || {
            if let Ok((mut sender, request)) = Sender::accept(far) {
                sender.exchange.reflinks = reflinks;
                serve(sender, request);
            }
        };
        std::thread::Builder::new()
            .spawn_scoped(scope, send)
            .io_context("start a thread to read")?;
        receive_with(
            near,
            target,
            request,
            replica,
            control,
            Delivery::Direct(Some(waiting)),
        )
    })
}
