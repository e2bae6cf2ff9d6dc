//! A store in an S3 bucket. It uses four calls, which every server has: ListObjectsV2, GetObject, PutObject and
//! DeleteObject. Credentials come only from the settings.

mod address;
mod client;
mod connection;
mod explain;
mod settings;
mod sign;
mod xml;

pub use settings::S3Settings;

use super::interface::{LARGEST_OBJECT, MOST_OBJECTS, Object, Store};
use super::path;
use crate::error::{Error, Result};
use crate::id::Id;
use client::{Client, Request, header, read_all};
use explain::Failed;
use std::collections::HashSet;
use std::time::Duration;
use ureq::Body;
use ureq::http::{Method, Response, StatusCode};
use xml::Page;

/// A page has 1,000 keys at most, of 1,024 bytes at most.
const LARGEST_PAGE: u64 = 8 << 20;
const MOST_PAGES: usize = 50_000;
const LARGEST_RECEIPT: u64 = 64 << 10;

pub struct S3Store {
    client: Client,
}

impl S3Store {
    /// Checks the settings' form, and sends nothing.
    pub fn new(settings: S3Settings) -> Result<Self> {
        let settings = settings.tidied();
        if path::check_folder(&settings.prefix).is_err() {
            return Err(Error::Misconfigured(
                "the path after the bucket is not valid. Remove any //, . or .. from the target's url".into(),
            ));
        }
        let client = Client::new(settings)?;
        Ok(Self { client })
    }

    /// For how long a call starts new attempts, in place of 45 seconds. It always makes two.
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.client.patience = patience;
        self
    }

    fn key(&self, path: &str) -> String {
        path::join(&self.client.settings.prefix, path)
    }

    /// What the keys in a folder start with.
    fn start(&self, folder: &str) -> String {
        let key = self.key(folder);
        if key.is_empty() { key } else { key + "/" }
    }

    fn request<'a>(&self, method: Method, step: &'a str, path: &'a str) -> Result<Request<'a>> {
        path::check(path)?;
        Ok(Request {
            method,
            step,
            path,
            key: self.key(path),
            query: &[],
            range: None,
            body: &[],
        })
    }

    fn page(&self, folder: &str, query: &[(&str, &str)]) -> Result<Page> {
        let request = Request {
            method: Method::GET,
            step: "list",
            path: folder,
            key: String::new(),
            query,
            range: None,
            body: &[],
        };
        self.client.call(&request, |mut response, failed| {
            let body = read_all(&mut response, LARGEST_PAGE, failed)?;
            Page::parse(&body).ok_or_else(|| failed.not_s3("its listing is not valid"))
        })
    }

    /// Every page as one, with names from the folder on.
    fn listing(&self, folder: &str, delimiter: Option<&str>) -> Result<Page> {
        path::check_folder(folder)?;
        let start = self.start(folder);
        let broken = |problem: &str| {
            Error::Failed(format!(
                "the store's listing of {folder:?} {problem}. Check the store"
            ))
        };
        let inside = |key: &str| match key.strip_prefix(&start) {
            Some(rest) => Ok(rest.to_owned()),
            None => Err(broken("has keys from elsewhere")),
        };
        let mut all = Page::default();
        let mut tokens = HashSet::new();
        loop {
            let mut query = vec![
                ("list-type", "2"),
                ("encoding-type", "url"),
                ("prefix", &start),
            ];
            query.extend(delimiter.map(|delimiter| ("delimiter", delimiter)));
            query.extend(
                all.next
                    .as_deref()
                    .map(|token| ("continuation-token", token)),
            );
            let page = self.page(folder, &query)?;
            for (key, size) in page.objects {
                all.objects.push((inside(&key)?, size));
            }
            for prefix in page.prefixes {
                all.prefixes.push(inside(&prefix)?);
            }
            all.next = page.next;
            let Some(token) = &all.next else {
                return Ok(all);
            };
            let is_long = all.objects.len() + all.prefixes.len() > MOST_OBJECTS;
            if !tokens.insert(Id::of(token.as_bytes())) || tokens.len() > MOST_PAGES || is_long {
                return Err(broken(&format!("does not end within {MOST_OBJECTS} keys")));
            }
        }
    }
}

impl Store for S3Store {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let objects = self.listing(folder, None)?.objects.into_iter();
        // Consoles make empty objects whose keys end in a slash, to stand for folders.
        let files = objects.filter(|(name, _)| path::is_valid(name));
        let object = |(name, size): (String, u64)| Object {
            path: path::join(folder, &name),
            size,
        };
        Ok(files.map(object).collect())
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let prefixes = self.listing(folder, Some("/"))?.prefixes;
        let names = prefixes
            .iter()
            .filter_map(|prefix| prefix.strip_suffix('/'));
        let mut names: Vec<_> = names
            .filter(|name| path::is_valid(name))
            .map(String::from)
            .collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        let request = self.request(Method::GET, "read", path)?;
        self.client.call(&request, |mut response, failed| {
            read_all(&mut response, LARGEST_OBJECT, failed)
        })
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut request = self.request(Method::GET, "read", path)?;
        path::check_size(path, length)?;
        // HTTP has no empty range.
        if length == 0 {
            return Ok(Vec::new());
        }
        let last = offset
            .checked_add(length - 1)
            .ok_or_else(|| path::cut_short(path))?;
        request.range = Some(format!("bytes={offset}-{last}"));
        self.client.call(&request, |response, failed| {
            take_range(response, offset, length, failed)
        })
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let mut request = self.request(Method::PUT, "write", path)?;
        path::check_size(path, bytes.len() as u64)?;
        request.body = bytes;
        self.client.call(&request, |mut response, failed| {
            read_all(&mut response, LARGEST_RECEIPT, failed)?;
            // A web console answers 200 to anything, and stores nothing.
            match header(&response, "etag") {
                Some(_) => Ok(()),
                None => Err(failed.not_s3("it gives no ETag for what it was sent")),
            }
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        let request = self.request(Method::DELETE, "delete", path)?;
        let deleted = self.client.call(&request, |mut response, failed| {
            read_all(&mut response, LARGEST_RECEIPT, failed)
        });
        match deleted {
            Ok(_) | Err(Error::Absent(_)) => Ok(()),
            Err(other) => Err(other),
        }
    }
}

fn take_range(
    mut response: Response<Body>,
    offset: u64,
    length: u64,
    failed: &Failed,
) -> Result<Vec<u8>> {
    let cut_short = || path::cut_short(failed.path);
    if response.status() != StatusCode::PARTIAL_CONTENT {
        // HTTP lets a server ignore the range.
        let whole = read_all(&mut response, LARGEST_OBJECT, failed)?;
        let part = whole
            .get(offset as usize..)
            .and_then(|rest| rest.get(..length as usize));
        return part.map(Vec::from).ok_or_else(cut_short);
    }
    let start = format!("bytes {offset}-");
    if header(&response, "content-range").is_some_and(|range| !range.starts_with(&start)) {
        return Err(failed.not_s3("it sends other bytes than were asked for"));
    }
    let part = read_all(&mut response, length, failed)?;
    if part.len() as u64 != length {
        return Err(cut_short());
    }
    Ok(part)
}
