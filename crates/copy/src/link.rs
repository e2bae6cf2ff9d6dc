//! A two-way byte stream whose directions can be used from two threads.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

pub type Closer = Arc<dyn Fn() + Send + Sync>;

pub struct Link {
    pub(crate) reader: Box<dyn Read + Send>,
    pub(crate) writer: Box<dyn Write + Send>,
    pub(crate) closer: Closer,
}

impl Link {
    /// `close` must make any read or write that is waiting return.
    pub fn new(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
        close: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            reader: Box::new(reader),
            writer: Box::new(writer),
            closer: Arc::new(close),
        }
    }

    /// For another protocol than the engine's own.
    pub fn into_parts(self) -> (Box<dyn Read + Send>, Box<dyn Write + Send>, Closer) {
        (self.reader, self.writer, self.closer)
    }

    pub fn over(socket: UnixStream) -> io::Result<Self> {
        Ok(Self::new(
            socket.try_clone()?,
            socket.try_clone()?,
            move || drop(socket.shutdown(Shutdown::Both)),
        ))
    }
}
