//! One request, tried again while the store is down or throttling. Every request may be repeated safely.

use super::address::{self, Address};
use super::connection;
use super::explain::Failed;
use super::settings::S3Settings;
use super::sign::{self, Unsigned};
use super::xml::Complaint;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::random::random;
use crate::store::path;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};
use ureq::http::{self, Method, Response};
use ureq::{Agent, Body};

const PATIENCE: Duration = Duration::from_secs(45);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// It fits a socket's buffer, so it is sent before any refusal comes.
const SMALL_BODY: usize = 1024;
const LONGEST_COMPLAINT: u64 = 64 << 10;

pub struct Request<'a> {
    pub method: Method,
    /// For messages: what is done, and to which path.
    pub step: &'a str,
    pub path: &'a str,
    pub key: String,
    pub query: &'a [(&'a str, &'a str)],
    pub range: Option<String>,
    pub body: &'a [u8],
}

pub struct Client {
    pub settings: S3Settings,
    pub patience: Duration,
    address: Address,
    agent: Agent,
    /// The store's clock less ours, once it has complained.
    skew: Mutex<SignedDuration>,
}

impl Client {
    pub fn new(settings: S3Settings) -> Result<Self> {
        check_keys(&settings)?;
        Ok(Self {
            address: Address::new(&settings)?,
            agent: connection::agent(&settings)?,
            settings,
            patience: PATIENCE,
            skew: Mutex::default(),
        })
    }

    /// `take` reads an answer of success. If it finds the store unavailable, the request is made again.
    pub fn call<T>(
        &self,
        request: &Request,
        take: impl Fn(Response<Body>, &Failed) -> Result<T>,
    ) -> Result<T> {
        let failed = Failed {
            settings: &self.settings,
            origin: self.address.origin(),
            step: request.step,
            path: request.path,
        };
        let hash = Id::of(request.body);
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        let mut is_retry = false;
        loop {
            let response = self.send(request, hash, is_retry, &failed);
            match response.and_then(|response| take(response, &failed)) {
                Err(Error::Unavailable(_)) if !is_retry || start.elapsed() < self.patience => {}
                other => return other,
            }
            // Uneven, so that requests which were throttled together do not come back together.
            let [luck] = random()?;
            std::thread::sleep(pause / 2 + pause * u32::from(luck) / 512);
            pause = LONGEST_PAUSE.min(2 * pause);
            is_retry = true;
        }
    }

    fn send(
        &self,
        request: &Request,
        hash: Id,
        is_retry: bool,
        failed: &Failed,
    ) -> Result<Response<Body>> {
        let mut signed = self.sign(request, hash);
        // A store that refuses a large body may hang up while we send, and its reason would be lost.
        if is_retry && !request.body.is_empty() {
            signed = signed.header("expect", "100-continue");
        }
        let sent = match request.method {
            Method::PUT => signed.body(request.body).map(|ready| self.agent.run(ready)),
            _ => signed.body(()).map(|ready| self.agent.run(ready)),
        };
        let sent = sent.unwrap_or_else(|cause| Err(cause.into()));
        if is_retry && request.body.len() > SMALL_BODY && sent.as_ref().is_err_and(is_hang_up) {
            self.probe(request, failed)?;
        }
        let response = sent.map_err(|cause| failed.breakdown(&cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(failed.refusal(status.as_u16(), &self.hear(response, failed)?))
    }

    /// MinIO invites the body and then hangs up, if it is full or lacks the bucket. A small write gets the reason.
    fn probe(&self, write: &Request, failed: &Failed) -> Result<()> {
        let name = format!("{}probe", path::TEMPORARY);
        let send = |method, body| {
            let request = Request {
                method,
                key: path::join(path::split(&write.key).0, &name),
                range: None,
                body,
                ..*write
            };
            self.send(&request, Id::of(body), false, failed).map(drop)
        };
        send(Method::PUT, &[0; SMALL_BODY])?;
        // A prune removes it otherwise.
        send(Method::DELETE, &[]).ok();
        Ok(())
    }

    fn sign(&self, request: &Request, body: Id) -> http::request::Builder {
        let path = self.address.path(&request.key);
        let query = address::query(request.query);
        let unsigned = Unsigned {
            method: request.method.as_str(),
            host: &self.address.host,
            path: &path,
            query: &query,
            range: request.range.as_deref(),
            body,
            upload: (request.method == Method::PUT).then_some(request.body),
        };
        let now = Timestamp::now();
        let now = now.checked_add(*self.skew.lock()).unwrap_or(now);
        let mark = if query.is_empty() { "" } else { "?" };
        let url = format!("{}{path}{mark}{query}", self.address.origin());
        let builder = http::Request::builder().method(&request.method).uri(url);
        let headers = sign::headers(&unsigned, &self.settings, now).into_iter();
        headers.fold(builder, |builder, (name, value)| {
            builder.header(name, value)
        })
    }

    fn hear(&self, mut response: Response<Body>, failed: &Failed) -> Result<Complaint> {
        let body = read_up_to(&mut response, LONGEST_COMPLAINT, failed)?;
        let mut complaint = Complaint::parse(&body);
        if let Some(region) = header(&response, "x-amz-bucket-region") {
            complaint.region = region.into();
        }
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        let date = header(&response, "date").and_then(|date| parser.parse_timestamp(date).ok());
        if let Some(theirs) = date.filter(|_| complaint.code == "RequestTimeTooSkewed") {
            *self.skew.lock() = theirs.duration_since(Timestamp::now());
        }
        Ok(complaint)
    }
}

fn is_hang_up(cause: &ureq::Error) -> bool {
    let kinds = [ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
    matches!(cause, ureq::Error::Io(inner) if kinds.contains(&inner.kind()))
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The whole body, which counts as damaged if it has more than an object may.
pub fn read_all(response: &mut Response<Body>, most: u64, failed: &Failed) -> Result<Vec<u8>> {
    path::check_size(failed.path, response.body().content_length().unwrap_or(0))?;
    // Reading to the end also frees the connection for the next request.
    let body = read_up_to(response, most + 1, failed)?;
    path::check_size(failed.path, body.len() as u64)?;
    Ok(body)
}

fn read_up_to(response: &mut Response<Body>, most: u64, failed: &Failed) -> Result<Vec<u8>> {
    let announced = response.body().content_length().unwrap_or(0);
    let mut body = Vec::with_capacity(announced.min(most) as usize);
    let mut reader = response.body_mut().as_reader().take(most);
    reader
        .read_to_end(&mut body)
        .map_err(|cause| failed.breakdown(&cause.into()))?;
    Ok(body)
}

fn check_keys(settings: &S3Settings) -> Result<()> {
    let fits_header =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    let name = if !fits_header(&settings.access_key) {
        "AWS_ACCESS_KEY_ID"
    } else if settings.secret_key.is_empty() {
        "AWS_SECRET_ACCESS_KEY"
    } else if !settings.session_token.as_deref().is_none_or(fits_header) {
        "the session token"
    } else {
        return Ok(());
    };
    Err(Error::Misconfigured(format!(
        "{name} is empty, or has a character that no key has. Correct it in the target's Secret"
    )))
}
