//! The process in an import's reader pod. It serves another provisioner's volume to the one agent whose key it was given.
//!
//! It has no API access and cannot see the volume's other users. The controller orders the last pass only once they are gone.

use crate::service;
use anyhow::Context;
use holdfast_copy::tls::{self, Admission, Key};
use holdfast_copy::{Control, Demand, Error, Link, Result, Root, Sender};
use holdfast_plan::rules::import::reader::{ANNOUNCEMENT, PORT};
use holdfast_track::{Scratch, Subject, Tracker};
use parking_lot::Mutex;
use std::fs::File;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Connections that have not yet proved who they are. Each holds a thread for a few seconds at most.
const STRANGERS: usize = 32;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The NodeVolume that is being filled
    #[arg(long)]
    volume: String,
    /// The fingerprint of its agent's key
    #[arg(long)]
    peer: String,
    /// The address to listen on
    #[arg(long, env = "POD_IP")]
    address: IpAddr,
    /// The folder to serve
    source: PathBuf,
    /// A folder for the lists of changes
    scratch: PathBuf,
}

struct Reader {
    server_name: String,
    peer: String,
    key: Arc<Key>,
    source: File,
    /// Locked for the whole of a pass.
    tracker: Mutex<Tracker>,
    /// The latest connection's.
    session: Mutex<Arc<Control>>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = service::shutdown()?;
    let open =
        |path: &PathBuf| File::open(path).with_context(|| format!("opening {}", path.display()));
    let reader = Arc::new(Reader {
        server_name: tls::server_name(&options.volume),
        peer: options.peer,
        key: Arc::new(Key::generate().context("making a key")?),
        source: open(&options.source)?,
        tracker: Mutex::new(Tracker::new(Scratch::new(open(&options.scratch)?))),
        session: Mutex::default(),
    });
    let listener = TcpListener::bind((options.address, PORT))
        .with_context(|| format!("listening on {}", options.address))?;
    println!("{ANNOUNCEMENT}{}", reader.key.fingerprint());
    std::thread::Builder::new().spawn(move || reader.accept_all(&listener))?;
    stop.await;
    Ok(())
}

impl Reader {
    fn accept_all(self: Arc<Self>, listener: &TcpListener) {
        let strangers = Arc::new(Semaphore::new(STRANGERS));
        for socket in listener.incoming().flatten() {
            let Ok(turn) = strangers.clone().try_acquire_owned() else {
                continue;
            };
            let reader = self.clone();
            // Without a thread the connection is dropped, and the agent tries again.
            let _ = std::thread::Builder::new().spawn(move || {
                if let Some(link) = reader.admit(socket, turn)
                    && let Err(error) = reader.serve(link)
                {
                    eprintln!("A pass did not begin: {error}");
                }
            });
        }
    }

    fn admit(&self, socket: TcpStream, _turn: OwnedSemaphorePermit) -> Option<Link> {
        let admission = |name: &str| {
            (name == self.server_name).then(|| Admission {
                key: self.key.clone(),
                peer_fingerprint: self.peer.clone(),
                grant: (),
            })
        };
        tls::accept(socket, admission).ok().map(|(link, ())| link)
    }

    fn serve(&self, link: Link) -> Result<()> {
        let control = Arc::new(Control::default());
        // An agent that comes again has given up its last try.
        std::mem::replace(&mut *self.session.lock(), control.clone()).cancel();
        let (mut sender, request) = Sender::accept(link)?;
        let outcome = self.send(&mut sender, request.demand, &control);
        sender.finish(outcome);
        Ok(())
    }

    /// True if the copy is exact.
    fn send(&self, sender: &mut Sender, demand: Demand, control: &Control) -> Result<bool> {
        let source = self.source.as_fd();
        let mut tracker = self.tracker.lock();
        sender.send_changes(
            Root::Tree(source),
            &mut tracker,
            Subject::Live(source),
            control,
        )?;
        let is_last = demand == Demand::Final;
        if is_last && sender.missed_entries() > 0 {
            return Err(Error::Refused {
                message:
                    "the old volume changed during the last pass; stop whatever else writes to it"
                        .into(),
                lasting: true,
            });
        }
        Ok(is_last)
    }
}
