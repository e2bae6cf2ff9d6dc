//! The S3 store, against answers that a real server seldom gives on demand.

use crate::fixture::assert_says;
use crate::mock::{Mock, answer, refusal};
use crate::real_s3::settings;
use crate::s3::{ACCESS_KEY, SECRET_KEY};
use holdfast_backup::{Error, S3Store, Store};
use std::time::Duration;

fn facing(answers: impl Into<Vec<String>>) -> (S3Store, Mock) {
    let mock = Mock::answering(answers.into());
    (S3Store::new(settings(mock.url.clone())).unwrap(), mock)
}

fn page(keys: &[&str], next: Option<&str>) -> String {
    let object = |key| format!("<Contents><Key>{key}</Key><Size>1</Size></Contents>");
    let objects: String = keys.iter().map(object).collect();
    let token = next.map(|token| format!("<NextContinuationToken>{token}</NextContinuationToken>"));
    let end = format!(
        "<IsTruncated>{}</IsTruncated>{}",
        next.is_some(),
        token.unwrap_or_default()
    );
    answer(
        200,
        "",
        &format!("<ListBucketResult>{objects}{end}</ListBucketResult>"),
    )
}

#[test]
fn a_write_outlasts_throttling_and_broken_connections() {
    let (store, mock) = facing([
        refusal(503, "", "SlowDown"),
        answer(429, "", ""),
        String::new(),
        refusal(400, "", "RequestTimeout"),
        answer(502, "", "<html>"),
        answer(200, "ETag: \"1\"\r\n", ""),
    ]);
    store.write("a", b"bytes").unwrap();
    assert_eq!(mock.heads().len(), 6);
}

#[test]
fn a_store_that_keeps_throttling_is_left_for_later() {
    let (store, _) = facing(vec![refusal(503, "", "SlowDown"); 2]);
    let error = assert_says(store.with_patience(Duration::ZERO).read("a"), "SlowDown");
    assert!(!error.is_lasting());
}

#[test]
fn an_answer_that_breaks_off_is_asked_for_again() {
    let whole = answer(200, "", "0123456789");
    let (store, _) = facing([whole.replace("56789", ""), whole]);
    assert_eq!(store.read("a").unwrap(), b"0123456789");
}

#[test]
fn a_full_store_says_so_at_once() {
    for (status, code) in [
        (507, "XMinioStorageFull"),
        (400, "XMinioAdminBucketQuotaExceeded"),
        (403, "QuotaExceeded"),
    ] {
        let (store, _) = facing([refusal(status, "", code)]);
        assert!(matches!(store.write("a", b"x"), Err(Error::Full(_))));
    }
}

#[test]
fn requests_are_signed_by_the_stores_clock_once_it_complains() {
    let date = "Date: Sat, 01 Jan 2000 12:00:00 GMT\r\n";
    let (store, mock) = facing([
        refusal(403, date, "RequestTimeTooSkewed"),
        answer(200, "", ""),
    ]);
    store.read("a").unwrap();
    assert!(mock.heads()[1].contains("x-amz-date: 20000101t12"));
}

#[test]
fn the_right_region_is_named() {
    let body = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>";
    let moved = refusal(
        301,
        "x-amz-bucket-region: eu-west-1\r\n",
        "PermanentRedirect",
    );
    for refusal in [answer(400, "", body), moved] {
        assert_says(
            facing([refusal]).0.read("a"),
            "region eu-west-1, not us-east-1",
        );
    }
}

#[test]
fn a_web_server_does_not_pass_for_an_empty_store() {
    let missing = answer(404, "", "<html>Not found</html>");
    let welcome = answer(200, "", "<html>Welcome</html>");
    let elsewhere = Mock::answering(vec![answer(200, "", "")]);
    let redirect = answer(302, &format!("Location: {}\r\n", elsewhere.url), "");
    let (store, _) = facing([missing.clone(), missing, welcome.clone(), welcome, redirect]);
    assert_says(store.read("a"), "endpoint");
    assert_says(store.delete("a"), "endpoint");
    assert_says(store.list("a"), "endpoint");
    assert_says(store.write("a", b"x"), "endpoint");
    assert_says(store.read("a"), "endpoint");
    assert!(elsewhere.heads().is_empty());
}

#[test]
fn a_listing_is_whole_or_fails() {
    let (store, mock) = facing([
        page(&[], Some("a+b=")),
        page(&["site/one/d/", "site/one/d/x"], None),
    ]);
    assert_eq!(store.list("d").unwrap().len(), 1);
    assert!(mock.heads()[1].contains("continuation-token=a%2bb%3d"));
    assert_says(
        facing(vec![page(&[], Some("again")); 2]).0.list("d"),
        "does not end",
    );
    assert_says(facing([page(&[], Some(""))]).0.list("d"), "not valid");
    assert_says(facing([page(&["other/x"], None)]).0.list("d"), "elsewhere");
}

#[test]
fn a_range_that_is_ignored_is_cut_here_and_a_huge_object_is_not_read() {
    let huge = answer(200, "", "").replace("Length: 0", "Length: 99999999999");
    let (store, _) = facing([answer(200, "", "0123456789"), huge]);
    assert_eq!(store.read_range("a", 2, 3).unwrap(), b"234");
    assert_says(store.read("a"), "limit");
}

#[test]
fn keys_that_a_store_quotes_stay_out_of_the_error() {
    let body =
        format!("<Error><Code>Odd</Code><Message>{ACCESS_KEY} {SECRET_KEY}</Message></Error>");
    assert_says(facing([answer(400, "", &body)]).0.read("a"), "Odd *** ***");
}

#[test]
fn requests_go_through_the_proxy() {
    let store = Mock::answering(vec![answer(200, "", "direct")]);
    let proxy = Mock::answering(vec![answer(200, "", "proxied"), answer(407, "", "")]);
    let mut settings = settings(store.url.clone());
    settings.proxy = Some(proxy.url.replace("//", "//user:hush@"));
    let client = S3Store::new(settings.clone()).unwrap();
    assert_eq!(client.read("a").unwrap(), b"proxied");
    assert!(proxy.heads()[0].starts_with(&format!("get {}/backups/site/one/a ", store.url)));
    assert!(
        !assert_says(client.read("a"), "proxy")
            .to_string()
            .contains("hush")
    );
    settings.proxy = Some("socks5://127.0.0.1:1".into());
    assert_says(S3Store::new(settings), "proxy is not valid");
}

#[test]
fn a_write_has_the_checksum_that_object_lock_demands() {
    let (store, mock) = facing([answer(200, "ETag: \"1\"\r\n", "")]);
    store.write("a", b"abc").unwrap();
    let head = &mock.heads()[0];
    assert!(
        head.contains(&"Content-MD5: kAFQmDzST7DWlj99KOF/cg==".to_lowercase()),
        "{head}"
    );
    assert!(head.contains("signedheaders=content-md5;host;"), "{head}");
}
