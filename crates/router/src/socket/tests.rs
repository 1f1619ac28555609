use std::time::Duration;

use gannet_config::{CertFiles, Compression, TlsOptions};
use gannet_testkit::certs::Authority;
use gannet_transport::s2::Accord;
use gannet_transport::websocket::{Grant, Terms};
use tokio::io::{AsyncReadExt, AsyncWriteExt, split};
use tokio::join;
use tokio::net::TcpSocket;

use super::Socket;

/// The dialler's end and the listener's, with buffers so small that most writes are cut short.
async fn pair() -> (Socket, Socket) {
    let [dialler, listener] = [(); 2].map(|()| TcpSocket::new_v4().unwrap());
    [&dialler, &listener].iter().for_each(|socket| socket.set_send_buffer_size(64 << 10).unwrap());
    listener.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = listener.listen(1).unwrap();
    let dialled = dialler.connect(listener.local_addr().unwrap()).await.unwrap();
    (Socket::new(dialled), Socket::new(listener.accept().await.unwrap().0))
}

async fn secure(tls: &gannet_tls::Tls, near: &mut Socket, far: &mut Socket) {
    let names = ["localhost".to_owned()];
    let (dialled, accepted) = join!(tls.connect(near, &names), tls.accept(far));
    let (near, session) = dialled.unwrap().0.into_inner();
    near.secure(session.into());
    let (far, session) = accepted.unwrap().0.into_inner();
    far.secure(session.into());
}

/// Sends `bytes` while it receives as much.
async fn exchange(socket: &mut Socket, bytes: &[u8]) {
    let ((mut reader, mut writer), mut received) = (split(socket), vec![0; bytes.len()]);
    let (written, read) = join!(writer.write_all(bytes), reader.read_exact(&mut received));
    written.and(read).unwrap();
    assert!(received == bytes);
}

#[tokio::test]
async fn arrivals_show_until_they_are_read_and_so_does_the_end() {
    let (near, far) = pair().await;
    assert!(!far.has_arrivals());
    near.send(b"x").await.unwrap();
    gannet_testkit::wait_until("the byte", || far.has_arrivals());
    assert_eq!(far.receive(&mut [0; 2]).await.unwrap(), 1);
    assert!(!far.has_arrivals());
    drop(near);
    gannet_testkit::wait_until("the end", || far.has_arrivals());
}

#[tokio::test]
async fn bytes_pass_both_ways_through_every_stack_of_layers() {
    let authority = Authority::new("ca");
    let own = authority.server();
    let certs = vec![CertFiles { cert_file: own.cert_file.clone(), key_file: own.key_file.clone() }];
    let options = TlsOptions {
        certs,
        ca_file: Some(own.ca_file.clone()),
        timeout: Duration::from_secs(60),
        ..TlsOptions::default()
    };
    let tls = gannet_tls::Tls::load(&options).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let noise: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(300_000).collect();
    let bytes = [&noise[..], &b"all quiet ".repeat(15_000)].concat();
    // Whether a WebSocket is masked, and deflated.
    for websocket in [None, Some((true, false)), Some((false, false)), Some((true, true))] {
        for (sessions, mode) in
            (0..3).flat_map(|count| ["off", "s2_uncompressed", "s2_fast"].map(|mode| (count, mode)))
        {
            if websocket.is_some_and(|(_, is_deflated)| is_deflated && mode != "off") {
                continue;
            }
            let (mut near, mut far) = pair().await;
            for _ in 0..sessions {
                secure(&tls, &mut near, &mut far).await;
            }
            if let Some((masks, compresses)) = websocket {
                let terms = Terms { compresses, allows_unmasked: true, ..Terms::default() };
                near.open_websocket(Grant { terms, masks });
                far.upgrade(Terms { allows_unmasked: !masks, ..terms }, usize::MAX);
            }
            let accord = Accord::agree(&Compression::Accept, mode, Duration::ZERO).unwrap();
            let switch = |socket: &mut Socket| accord.is_on().then(|| socket.compress(accord.clone()));

            // The first compressed bytes have come, and been looked at, before the reader switches.
            near.send(b"INFO").await.unwrap();
            switch(&mut near);
            near.send(b"early").await.unwrap();
            let mut line = [0; 64];
            far.peek(&mut line[..if websocket.is_some() { 4 } else { 64 }]).await.unwrap();
            far.read_exact(&mut line[..4]).await.unwrap();
            switch(&mut far);
            far.read_exact(&mut line[4..9]).await.unwrap();
            assert_eq!(&line[..9], b"INFOearly");

            join!(exchange(&mut near, &bytes), exchange(&mut far, &bytes));
            let ((), last) = join!(near.dismiss(b"bye"), async move {
                let mut last = Vec::new();
                far.read_to_end(&mut last).await.map(|_| last)
            });
            assert_eq!(last.unwrap(), b"bye", "{websocket:?} {sessions} {mode}");
        }
    }
}
