//! The controller's and the agent's ends, over a socket pair.

use crate::fixture::*;
use holdfast_backup::session::{self, Member, Order, Progress, Session, Source, Taken};
use holdfast_backup::{Blobs, Error, Id, Object, Result, Store};
use holdfast_copy::Link;
use parking_lot::Mutex;
use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::time::Duration;

/// Shorter than a real link's, and longer than the time between two beats.
const SILENCE: Duration = Duration::from_secs(3);

fn pair() -> [UnixStream; 2] {
    let ends: [UnixStream; 2] = UnixStream::pair().unwrap().into();
    for end in &ends {
        end.set_read_timeout(Some(SILENCE)).unwrap();
    }
    ends
}

fn link(socket: UnixStream) -> Link {
    Link::over(socket).unwrap()
}

/// Gives what the controller makes of it.
fn meet<T>(
    [near, far]: [UnixStream; 2],
    agent: impl FnOnce(&Session, Order) -> Result<Option<Taken>> + Send,
    controller: impl FnOnce(Link) -> T,
) -> T {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (session, order) = Session::accept(link(far), Arc::default()).unwrap();
            session.finish(agent(&session, order));
        });
        controller(link(near))
    })
}

fn sources(vault: &Vault) -> [Source; 1] {
    [Source {
        volume: "volume".into(),
        epoch: "epoch".into(),
        repository: vault.repository.clone(),
        parent: None,
        pause_milliseconds: 0,
        probe_milliseconds: None,
    }]
}

fn take_backup(session: &Session, order: Order, path: &Path) -> Result<Option<Taken>> {
    let Order::BackUp(order) = order else {
        panic!("another order came");
    };
    let blobs = Blobs::open(session.store(0), &order.sources[0].key)?;
    let merged = read_all(&blobs, path)?;
    let member = Member {
        tree: merged.tree,
        is_image: false,
        bytes: merged.bytes,
        files: merged.files,
        read_bytes: 0,
        sent_bytes: blobs.sent_bytes(),
    };
    Ok(Some(Taken {
        instant: jiff::Timestamp::now(),
        members: vec![member],
    }))
}

fn back_up(
    ends: [UnixStream; 2],
    vault: &Vault,
    path: &Path,
    watch: &mut dyn FnMut(&Progress) -> bool,
) -> Result<Member> {
    let agent = |session: &Session, order| take_backup(session, order, path);
    let taken = meet(ends, agent, |link| {
        session::back_up(link, &sources(vault), None, watch)
    })?;
    Ok(taken.members[0])
}

type Hook = Arc<Mutex<Box<dyn FnMut(&str) -> Result<()> + Send>>>;

/// It calls the hook after each write.
struct Hooked(Arc<dyn Store>, Hook);

impl Store for Hooked {
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.0.list(folder)
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.0.folders(folder)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.0.read(path)
    }

    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.0.read_range(path, offset, length)
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.0.write(path, bytes)?;
        (self.1.lock())(path)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.0.delete(path)
    }
}

fn hooked_vault() -> (Vault, Hook) {
    let hook: Hook = Arc::new(Mutex::new(Box::new(|_| Ok(()))));
    let vault = Vault::within(&std::env::temp_dir(), |store| {
        Arc::new(Hooked(store, hook.clone()))
    });
    (vault, hook)
}

#[test]
fn a_store_that_is_slower_than_the_link_allows_still_gets_its_backup_and_gives_it_back() {
    let (vault, hook) = hooked_vault();
    let source = vault.new_folder();
    fill_with_every_kind(&source);
    let (gate, opened) = channel::<()>();
    *hook.lock() = Box::new(move |_| {
        opened.recv().ok();
        Ok(())
    });
    let mut gate = Some(gate);
    let mut seconds = 0;
    let mut watch = |_: &Progress| {
        seconds += 1;
        gate.take_if(|_| seconds > SILENCE.as_secs() + 1);
        true
    };
    let member = back_up(pair(), &vault, &source, &mut watch).unwrap();
    let snapshot = vault.commit(member.tree, "/data");

    let target = vault.new_folder();
    let agent = |session: &Session, order| {
        let Order::Restore(order) = order else {
            panic!("another order came");
        };
        let store = session.store(0);
        let name = Id::of(b"x").to_string();
        assert!(store.write(&format!("index/{name}"), b"x").is_err());
        let blobs = Blobs::open(store, &order.key)?;
        restore_into(&blobs, order.tree, &target, order.most_bytes).map(|()| None)
    };
    let restore = |link| {
        session::restore(
            link,
            "new",
            snapshot,
            &vault.repository,
            member.tree,
            member.bytes,
            &mut |_| true,
        )
    };
    meet(pair(), agent, restore).unwrap();
    assert_same(&source, &target);
}

#[test]
fn a_run_after_a_broken_link_does_not_send_everything_again() {
    let (vault, hook) = hooked_vault();
    let source = vault.new_folder();
    fs::write(source.join("file"), noise(1, 160 * MIB as usize)).unwrap();
    let ends = pair();
    let socket = ends[0].try_clone().unwrap();
    *hook.lock() = Box::new(move |path| {
        if path.contains("/index/") {
            socket.shutdown(Shutdown::Both).ok();
        }
        Ok(())
    });
    let error = back_up(ends, &vault, &source, &mut |_| true).unwrap_err();
    assert!(matches!(error, Error::Unavailable(_)), "{error}");

    let member = back_up(pair(), &vault, &source, &mut |_| true).unwrap();
    assert!((1..=130).contains(&(member.sent_bytes / MIB)), "{member:?}");
    assert_same(&source, &vault.restore_by_restic(member.tree, "data"));
}

#[test]
fn a_stores_error_comes_back_as_it_is() {
    let (vault, hook) = hooked_vault();
    let full = Error::Full("the bucket is full".into());
    let answer = Err(full.clone());
    *hook.lock() = Box::new(move |_| answer.clone());
    assert_eq!(
        back_up(pair(), &vault, &vault.new_folder(), &mut |_| true),
        Err(full)
    );
}

#[test]
fn a_cancel_reaches_the_agent_whose_progress_reached_the_controller() {
    let vault = Vault::new();
    let agent = |session: &Session, _| {
        session.report(|progress| progress.note = Some("waiting".into()));
        while session.store(0).list("index").is_ok() {}
        Err(Error::Cancelled)
    };
    let mut watch = |progress: &Progress| progress.note.as_deref() != Some("waiting");
    let outcome = meet(pair(), agent, |link| {
        session::back_up(link, &sources(&vault), None, &mut watch)
    });
    assert_eq!(outcome, Err(Error::Cancelled));
}

#[test]
fn an_agent_reaches_only_the_packs_and_index_of_the_named_repositories() {
    let vault = Vault::new();
    let source = vault.new_folder();
    read_all(&vault.blobs(), &source).unwrap();
    let before = describe(&vault.path());
    let agent = |session: &Session, _| {
        let store = session.store(0);
        let pack = store.list("data")?.remove(0).path;
        let outcomes = [
            store.list("keys").map(drop),
            store.read("config").map(drop),
            store.read("data/../../holdfast-target").map(drop),
            store.read_range(&pack, 1, u64::MAX).map(drop),
            store.write(&pack, b"other bytes"),
            store.write(&format!("snapshots/{}", Id::of(b"x")), b"x"),
            store.delete(&pack),
            session.store(1).list("data").map(drop),
        ];
        assert!(outcomes.iter().all(Result::is_err), "{outcomes:?}");
        Ok(Some(Taken {
            instant: jiff::Timestamp::now(),
            members: Vec::new(),
        }))
    };
    let outcome = meet(pair(), agent, |link| {
        session::back_up(link, &sources(&vault), None, &mut |_| true)
    });
    assert!(outcome.unwrap_err().to_string().contains("other volumes"));
    assert_eq!(describe(&vault.path()), before);
}

fn frame(text: &str, payload_length: u32) -> Vec<u8> {
    [
        &(text.len() as u32).to_le_bytes(),
        &payload_length.to_le_bytes(),
        text.as_bytes(),
    ]
    .concat()
}

#[test]
fn frames_that_break_the_rules_end_the_session() {
    let vault = Vault::new();
    let beat = r#"{"Beat":{"done_bytes":0,"total_bytes":0,"done_files":0,"sent_bytes":0}}"#;
    let stray = r#"{"Answer":{"number":1,"outcome":{"Ok":null}}}"#;
    let request =
        |call| format!(r#"{{"Request":{{"number":1,"store":0,"path":"","call":"{call}"}}}}"#);
    for (bytes, what) in [
        (frame(beat, 1), "does not allow"),
        (frame(&request("Read"), 1), "does not allow"),
        (frame(stray, 1), "no request"),
        (frame(beat, u32::MAX), "too long"),
        (vec![0xff; 8], "too long"),
        (frame("{]", 0), "cannot be read"),
        (frame(stray, 0), "no request"),
    ] {
        let [near, mut far] = pair();
        far.write_all(&bytes).unwrap();
        let error =
            session::back_up(link(near), &sources(&vault), None, &mut |_| true).unwrap_err();
        assert!(error.to_string().contains(what), "{error}");
    }

    let [mut near, far] = pair();
    near.write_all(&frame(r#"{"version":2,"order":"new"}"#, 0))
        .unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(Session::accept(link(far), Arc::default()).is_err()));
        let mut said = Vec::new();
        near.read_to_end(&mut said).unwrap();
        assert!(String::from_utf8_lossy(&said).contains("upgrade the older one"));
    });
}

#[test]
fn neither_end_can_have_two_of_the_largest_objects_in_flight() {
    let [mut near, far] = pair();
    near.write_all(&frame(r#"{"version":1,"order":{"Folder":""}}"#, 0))
        .unwrap();
    // Nothing serves this end, so the first request stays open.
    let (session, _) = Session::accept(link(far), Arc::default()).unwrap();
    for (call, length) in [("Read", 0), ("Write", 512 << 20)] {
        let text = format!(r#"{{"Request":{{"number":1,"store":0,"path":"","call":"{call}"}}}}"#);
        near.write_all(&frame(&text, length)).unwrap();
    }
    let error = session.store(0).delete("a").unwrap_err();
    assert!(error.to_string().contains("bytes at once"), "{error}");
}

#[test]
fn a_served_folder_holds_a_repository_and_is_dialled_again_after_a_break() {
    let home = tempfile::tempdir().unwrap();
    let latest = Arc::new(Mutex::new(None));
    let calls = Arc::new(AtomicUsize::new(0));
    let dial = |path: &Path| {
        let latest = latest.clone();
        let calls = calls.clone();
        let connect = move || {
            let [near, far] = pair();
            *latest.lock() = far.try_clone().ok();
            calls.fetch_add(1, SeqCst);
            std::thread::spawn(
                move || match Session::accept(link(far), Arc::default()).unwrap() {
                    (session, Order::Folder(path)) if Path::new(&path).exists() => {
                        session.serve(folder_store(path.as_ref()))
                    }
                    (session, _) => {
                        session.finish(Err(Error::Misconfigured("no such folder".into())))
                    }
                },
            );
            Ok(link(near))
        };
        session::folder(Box::new(connect), path.to_str().unwrap())
    };
    let store = dial(home.path());
    create_repository(store.clone());
    store.write("a/b", b"12345").unwrap();
    latest
        .lock()
        .take()
        .unwrap()
        .shutdown(Shutdown::Both)
        .unwrap();
    assert_eq!(store.read_range("a/b", 1, 3).unwrap(), b"234");
    assert_eq!(calls.load(SeqCst), 2);
    assert!(store.folders("").unwrap().contains(&"lineage".to_owned()));
    store.delete("a/b").unwrap();
    assert!(matches!(store.read("a/b"), Err(Error::Absent(_))));

    let absent = dial(&home.path().join("absent"));
    assert_eq!(
        absent.list(""),
        Err(Error::Misconfigured("no such folder".into()))
    );
}
