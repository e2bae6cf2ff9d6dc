//! Mutual TLS between two agents, with keys that are made for one transfer and never leave memory.
//!
//! There is no authority. Each side accepts exactly one certificate, whose fingerprint it got through the API server.

use crate::error::{Error, Result};
use crate::link::Link;
use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{Acceptor, NoServerSessionStorage};
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, ServerConfig,
    SignatureScheme,
};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

const PROTOCOL: &[u8] = b"holdfast-copy/1";
const HANDSHAKE: Duration = Duration::from_secs(10);
/// The sender speaks several times a second, so a receiver that hears nothing for this long starts again.
const SENDER_SILENCE: Duration = Duration::from_secs(30);
/// The receiver may be held up by a bandwidth limit or a large removal.
const RECEIVER_SILENCE: Duration = Duration::from_secs(120);

pub struct Key {
    certificate: CertificateDer<'static>,
    secret: PrivateKeyDer<'static>,
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::other(cause)
}

impl Key {
    pub fn generate() -> io::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["holdfast".to_owned()])
            .map_err(|e| failure(e.to_string()))?;
        let secret = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        Ok(Self {
            certificate: made.cert.der().clone(),
            secret,
        })
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.certificate)
    }
}

fn fingerprint(certificate: &CertificateDer) -> String {
    format!("blake3:{}", blake3::hash(certificate))
}

/// The name by which a client says, in the clear, which transfer it wants.
pub fn server_name(transfer: &str) -> String {
    format!("t{}", &blake3::hash(transfer.as_bytes()).to_hex()[..32])
}

pub fn connect(
    address: SocketAddr,
    transfer: &str,
    key: &Key,
    peer_fingerprint: &str,
) -> Result<Link> {
    let attempt = || {
        let pin = Pin::new(peer_fingerprint);
        let mut config = ClientConfig::builder_with_provider(pin.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(failure)?
            .dangerous()
            .with_custom_certificate_verifier(pin)
            .with_client_auth_cert(vec![key.certificate.clone()], key.secret.clone_key())
            .map_err(failure)?;
        config.alpn_protocols = vec![PROTOCOL.into()];
        let name = ServerName::try_from(server_name(transfer)).map_err(failure)?;
        let connection = ClientConnection::new(config.into(), name).map_err(failure)?;
        let socket = Handshake::new(TcpStream::connect_timeout(&address, HANDSHAKE)?);
        socket.complete(connection.into(), SENDER_SILENCE, None)
    };
    attempt().map_err(Error::Link)
}

/// What a server needs to let one client in, and what that client may then have.
pub struct Admission<T> {
    pub key: Arc<Key>,
    pub peer_fingerprint: String,
    pub grant: T,
}

/// `admit` is given the [`server_name`] that the client asked for.
pub fn accept<T>(
    socket: TcpStream,
    admit: impl FnOnce(&str) -> Option<Admission<T>>,
) -> Result<(Link, T)> {
    let attempt = || {
        let mut socket = Handshake::new(socket);
        let mut acceptor = Acceptor::default();
        let hello = loop {
            if acceptor.read_tls(&mut socket)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Some(hello) = acceptor.accept().map_err(|(cause, _)| failure(cause))? {
                break hello;
            }
        };
        let admission = hello.client_hello().server_name().and_then(admit);
        let Admission {
            key,
            peer_fingerprint,
            grant,
        } = admission.ok_or_else(|| failure("no such transfer"))?;
        let pin = Pin::new(&peer_fingerprint);
        let mut config = ServerConfig::builder_with_provider(pin.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(failure)?
            .with_client_cert_verifier(pin)
            .with_single_cert(vec![key.certificate.clone()], key.secret.clone_key())
            .map_err(failure)?;
        config.alpn_protocols = vec![PROTOCOL.into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let connection = hello
            .into_connection(config.into())
            .map_err(|(cause, _)| failure(cause))?;
        Ok((
            socket.complete(connection.into(), RECEIVER_SILENCE, Some(RECEIVER_SILENCE))?,
            grant,
        ))
    };
    attempt().map_err(Error::Link)
}

#[derive(Debug)]
struct Pin {
    fingerprint: String,
    provider: Arc<CryptoProvider>,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl Pin {
    #[allow(
        deprecated,
        reason = "ring is the provider that the Kubernetes client already links"
    )]
    fn new(fingerprint: &str) -> Arc<Self> {
        Arc::new(Self {
            fingerprint: fingerprint.into(),
            provider: ring::default_provider().into(),
        })
    }

    fn check(&self, certificate: &CertificateDer) -> Verdict<()> {
        let unknown = || rustls::CertificateError::UnknownIssuer.into();
        (fingerprint(certificate) == self.fingerprint)
            .then_some(())
            .ok_or_else(unknown)
    }
}

/// The part that the two verifier traits share: the peer must prove that it holds the pinned certificate's key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            verify_tls13_signature(
                message,
                certificate,
                signature,
                &self.provider.signature_verification_algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider
                .signature_verification_algorithms
                .supported_schemes()
        }
    };
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.check(certificate)
            .map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Pin {
    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.check(certificate)
            .map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}

/// A socket with one deadline for all its calls, so that a stranger cannot hold it by sending a byte at a time.
struct Handshake {
    socket: TcpStream,
    deadline: Instant,
}

impl Handshake {
    fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            deadline: Instant::now() + HANDSHAKE,
        }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self
            .deadline
            .checked_duration_since(Instant::now())
            .filter(|left| !left.is_zero());
        left.map(Some).ok_or_else(|| io::ErrorKind::TimedOut.into())
    }

    fn complete(
        mut self,
        mut connection: Connection,
        read: Duration,
        write: Option<Duration>,
    ) -> io::Result<Link> {
        self.socket.set_nodelay(true)?;
        while connection.is_handshaking() {
            connection.complete_io(&mut self)?;
        }
        if connection.alpn_protocol() != Some(PROTOCOL) {
            return Err(failure("the peer speaks another protocol"));
        }
        connection.set_buffer_limit(None);
        self.socket.set_read_timeout(Some(read))?;
        self.socket.set_write_timeout(write)?;
        let session = Arc::new(Session {
            socket: self.socket,
            connection: Mutex::new(connection),
        });
        let reader = Reader {
            session: session.clone(),
            records: vec![0; 128 << 10],
            unread: 0..0,
        };
        let writer = Writer {
            session: session.clone(),
            records: Vec::new(),
        };
        Ok(Link::new(reader, writer, move || {
            drop(session.socket.shutdown(Shutdown::Both))
        }))
    }
}

impl Read for Handshake {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.time_left()?)?;
        self.socket.read(buffer).map_err(name_timeout)
    }
}

impl Write for Handshake {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.time_left()?)?;
        self.socket.write(bytes).map_err(name_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A socket's time-out comes as "try again".
fn name_timeout(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock {
        io::ErrorKind::TimedOut.into()
    } else {
        error
    }
}

/// The lock is never held while waiting on the socket, so one direction cannot stall the other.
struct Session {
    socket: TcpStream,
    connection: Mutex<Connection>,
}

struct Reader {
    session: Arc<Session>,
    records: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut connection = self.session.connection.lock();
            match connection.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                other => return other,
            }
            if self.unread.is_empty() {
                drop(connection);
                self.unread = 0..(&self.session.socket)
                    .read(&mut self.records)
                    .map_err(name_timeout)?;
                if self.unread.is_empty() {
                    return Ok(0);
                }
            } else {
                self.unread.start +=
                    connection.read_tls(&mut &self.records[self.unread.clone()])?;
                connection.process_new_packets().map_err(failure)?;
            }
        }
    }
}

struct Writer {
    session: Arc<Session>,
    records: Vec<u8>,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.records.clear();
        let mut connection = self.session.connection.lock();
        connection.writer().write_all(bytes)?;
        while connection.wants_write() {
            connection.write_tls(&mut self.records)?;
        }
        drop(connection);
        (&self.session.socket)
            .write_all(&self.records)
            .map_err(name_timeout)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
