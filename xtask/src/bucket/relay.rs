//! Carries a lab's connections to the S3 server. It counts what is sent, and can stop a job at a chosen request.

use anyhow::Result;
use parking_lot::{Condvar, Mutex};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const BUFFER: usize = 256 << 10;
/// The path ends within so many bytes of a request's start.
const REQUEST_LINE: usize = 512;

pub struct Relay {
    listener: TcpListener,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    sent_bytes: AtomicU64,
    gate: Mutex<Option<Gate>>,
    opened: Condvar,
}

struct Gate {
    folder: String,
    passes: usize,
    is_holding: bool,
}

impl Relay {
    pub(super) fn start(listener: TcpListener, server: SocketAddr) -> Result<Self> {
        let relay = Self {
            listener: listener.try_clone()?,
            shared: Arc::default(),
        };
        let shared = Arc::clone(&relay.shared);
        std::thread::spawn(move || {
            while let Ok((client, _)) = listener.accept() {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || shared.join(&client, server));
            }
        });
        Ok(relay)
    }

    /// All that the lab has sent to the server.
    pub fn sent_bytes(&self) -> u64 {
        self.shared.sent_bytes.load(Ordering::Relaxed)
    }

    /// Lets so many more objects be written or deleted in the folder, and holds the next ones until `release`.
    pub fn hold_changes(&self, folder: &str, passes: usize) {
        *self.shared.gate.lock() = Some(Gate {
            folder: format!("/{folder}/"),
            passes,
            is_holding: false,
        });
    }

    pub fn is_holding(&self) -> bool {
        let gate = self.shared.gate.lock();
        gate.as_ref().is_some_and(|gate| gate.is_holding)
    }

    pub fn release(&self) {
        *self.shared.gate.lock() = None;
        self.shared.opened.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.release();
        // This ends the thread that accepts.
        rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both).ok();
    }
}

impl Shared {
    fn join(&self, client: &TcpStream, server: SocketAddr) -> io::Result<()> {
        let server = &TcpStream::connect(server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        std::thread::scope(|scope| {
            scope.spawn(|| carry(server, client, |_| ()));
            carry(client, server, |bytes| self.admit(bytes));
        });
        Ok(())
    }

    /// A client waits for each answer, so a request always begins a read.
    fn admit(&self, bytes: &[u8]) {
        if bytes.starts_with(b"PUT /") || bytes.starts_with(b"DELETE /") {
            self.wait_at_gate(&String::from_utf8_lossy(
                &bytes[..bytes.len().min(REQUEST_LINE)],
            ));
        }
        self.sent_bytes
            .fetch_add(bytes.len() as u64, Ordering::Relaxed);
    }

    fn wait_at_gate(&self, request: &str) {
        let mut guard = self.gate.lock();
        while let Some(gate) = guard.as_mut().filter(|it| request.contains(&it.folder)) {
            if gate.passes > 0 {
                gate.passes -= 1;
                return;
            }
            gate.is_holding = true;
            self.opened.wait(&mut guard);
        }
    }
}

/// Until either end closes, which closes the other.
fn carry(mut from: &TcpStream, mut to: &TcpStream, admit: impl Fn(&[u8])) {
    let mut buffer = vec![0; BUFFER];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        admit(&buffer[..length]);
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wait;
    use anyhow::Context;

    #[test]
    fn only_the_changes_past_the_count_are_held() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let relay = Relay::start(listener, server.local_addr().unwrap()).unwrap();
        let (mut served, _) = server.accept().unwrap();
        let mut expect = |request: &str| {
            let mut received = vec![0; request.len()];
            served.read_exact(&mut received).unwrap();
            assert_eq!(received, request.as_bytes());
        };
        relay.hold_changes("data", 1);
        for request in ["PUT /b/data/1", "GET /b/data/1", "PUT /b/index/1"] {
            client.write_all(request.as_bytes()).unwrap();
            expect(request);
        }
        let before = relay.sent_bytes();
        client.write_all(b"DELETE /b/data/1").unwrap();
        wait::until("the hold", || {
            relay.is_holding().then_some(()).context("there is none")
        })
        .unwrap();
        assert_eq!(relay.sent_bytes(), before);
        relay.release();
        expect("DELETE /b/data/1");
    }
}
