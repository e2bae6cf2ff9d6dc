use crate::fixture::*;
use holdfast_copy::tls::{self, Admission, Key};
use holdfast_copy::{Control, Result, Root, Sender, receive};
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;

struct Transfer {
    pair: Pair,
    server: Arc<Key>,
    client: Key,
}

impl Transfer {
    fn new() -> Self {
        let pair = Pair::new();
        fill_with_every_kind(&pair.source);
        Self {
            pair,
            server: Key::generate().unwrap().into(),
            client: Key::generate().unwrap(),
        }
    }

    fn fetch(&self, name: &str, key: &Key, expected: &Key) -> Result<bool> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let admit = |asked: &str| {
            let admission = Admission {
                key: self.server.clone(),
                peer_fingerprint: self.client.fingerprint(),
                grant: (),
            };
            (asked == tls::server_name("ours")).then_some(admission)
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let link = tls::accept(listener.accept().unwrap().0, admit);
                if let Ok((sender, _)) = link.and_then(|(link, ())| Sender::accept(link)) {
                    serve(
                        sender,
                        Root::Tree(File::open(&self.pair.source).unwrap().as_fd()),
                    );
                }
            });
            let link = tls::connect(
                listener.local_addr().unwrap(),
                name,
                key,
                &expected.fingerprint(),
            )?;
            receive(
                link,
                Root::Tree(File::open(&self.pair.target).unwrap().as_fd()),
                REQUEST,
                None,
                &Control::default(),
            )
        })
    }
}

#[test]
fn both_directions_flow_at_once() {
    let transfer = Transfer::new();
    for round in 0..2 {
        for index in 0..3000 {
            fs::write(
                transfer.pair.source.join(format!("{index:0200}")),
                noise(index + round, 3000),
            )
            .unwrap();
        }
        assert!(
            transfer
                .fetch("ours", &transfer.client, &transfer.server)
                .unwrap()
        );
        transfer.pair.assert_same();
    }
}

#[test]
fn without_the_transfers_keys_nothing_is_sent() {
    let transfer = Transfer::new();
    let stranger = Key::generate().unwrap();
    transfer
        .fetch("ours", &stranger, &transfer.server)
        .unwrap_err();
    transfer
        .fetch("ours", &transfer.client, &stranger)
        .unwrap_err();
    transfer
        .fetch("another", &transfer.client, &transfer.server)
        .unwrap_err();
    assert_eq!(fs::read_dir(&transfer.pair.target).unwrap().count(), 0);
}
