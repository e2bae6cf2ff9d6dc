//! The S3 store, against a real server.

use crate::fixture::*;
use crate::s3::{ACCESS_KEY, BUCKET, S3Server, SECRET_KEY};
use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_backup::{Error, S3Settings, S3Store, Store, Target};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

fn start(folder: &Path) -> S3Server {
    S3Server::start(folder, Ipv4Addr::LOCALHOST.into()).unwrap()
}

pub fn settings(endpoint: String) -> S3Settings {
    S3Settings {
        bucket: BUCKET.into(),
        prefix: "/site/one/".into(),
        endpoint,
        access_key: ACCESS_KEY.into(),
        secret_key: format!("{SECRET_KEY}\n"),
        ..S3Settings::default()
    }
}

#[test]
fn a_bucket_is_a_store() {
    let folder = tempfile::tempdir().unwrap();
    let server = start(folder.path());
    for prefix in ["", "odd prefix+/x"] {
        let mut settings = settings(server.endpoint());
        settings.prefix = prefix.into();
        assert_is_a_store(&S3Store::new(settings).unwrap());
    }
}

#[test]
fn a_listing_goes_on_past_a_thousand_keys() {
    let folder = tempfile::tempdir().unwrap();
    let server = start(folder.path());
    let store = S3Store::new(settings(server.endpoint())).unwrap();
    let names: Vec<_> = (0..1010).map(|number| format!("{number:04}")).collect();
    for name in &names {
        store.write(&format!("many/{name}/x"), b"x").unwrap();
    }
    assert_eq!(store.list("many").unwrap().len(), names.len());
    assert_eq!(store.folders("many"), Ok(names));
}

#[test]
fn restic_accepts_backups_and_a_prune_across_an_outage() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = start(folder.path());
    let store = S3Store::new(settings(server.endpoint())).unwrap();
    let store = Arc::new(store.with_patience(Duration::from_secs(2)));
    let target = Target::open(store, passwords(PASSWORD, None), None).unwrap();
    let repository = target.create_repository("r").unwrap();
    let first = Backup::take(&repository, 0..1200);
    let url = server.repository("site/one/r");
    restic(&url, &["check", "--read-data"]);

    server.kill();
    assert!(!assert_says(repository.forget(first.id), "cannot reach").is_lasting());
    server.restart().unwrap();

    let second = Backup::take(&repository, 1000..1300);
    repository.forget(first.id).unwrap();
    assert!(prune_at_once(&repository).unwrap().freed_bytes > 12 << 20);
    second.restore(&repository).unwrap();
    repository.verify(second.id).unwrap();
    assert!(!restic(&url, &["check", "--read-data"]).contains("non-critical"));
}

#[test]
fn each_wrong_setting_is_named_by_every_call() {
    let folder = tempfile::tempdir().unwrap();
    let server = start(folder.path());
    let large = vec![0; 16 << 20];
    let assert_named = |words: &str, spoil: fn(&mut S3Settings)| {
        let mut settings = settings(server.endpoint());
        spoil(&mut settings);
        let store = S3Store::new(settings).unwrap();
        for outcome in [
            store.read("a").map(drop),
            store.list("a").map(drop),
            store.write("a", &large),
            store.delete("a"),
        ] {
            let error = assert_says(outcome, words);
            assert!(matches!(error, Error::Denied(_) | Error::Misconfigured(_)));
            assert!(!error.to_string().contains("hush") && !error.to_string().contains(SECRET_KEY));
        }
    };
    assert_named("AWS_ACCESS_KEY_ID", |wrong| {
        wrong.access_key = "hush".into()
    });
    assert_named("AWS_SECRET_ACCESS_KEY", |wrong| {
        wrong.secret_key = "hush".into()
    });
    assert_named("session token", |wrong| {
        wrong.session_token = Some("hush".into())
    });
    assert_named("no bucket other", |wrong| wrong.bucket = "other".into());
    assert_named("does not speak TLS", |wrong| wrong.endpoint.insert(4, 's'));
}

fn pem(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        BASE64_STANDARD.encode(der)
    )
}

/// Writes a server's certificate and key, and returns the CA that signed it.
fn certify(folder: &Path) -> String {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "A private CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let certificate = server.signed_by(&key, &authority).unwrap();
    fs::create_dir(folder).unwrap();
    fs::write(
        folder.join("public.crt"),
        pem("CERTIFICATE", certificate.der()),
    )
    .unwrap();
    fs::write(
        folder.join("private.key"),
        pem("PRIVATE KEY", &key.serialize_der()),
    )
    .unwrap();
    pem("CERTIFICATE", authority.der())
}

#[test]
fn a_private_ca_is_trusted_only_if_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let authority = certify(&folder.path().join("certs"));
    let stranger = certify(&folder.path().join("other"));
    let server = start(folder.path());
    let trusting = |ca_pem| {
        S3Store::new(S3Settings {
            ca_pem,
            ..settings(server.endpoint())
        })
    };
    assert_is_a_store(&trusting(Some(format!("{stranger}{authority}"))).unwrap());
    for ca_pem in [None, Some(stranger)] {
        assert!(assert_says(trusting(ca_pem).unwrap().read("a"), "certificate").is_lasting());
    }
    assert_says(trusting(Some("nonsense".into())), "PEM");
    let plain = S3Store::new(settings(server.endpoint().replace("https", "http"))).unwrap();
    assert_says(plain.read("a"), "scheme");
}
