//! What a peer sends is untrusted.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use gannet_testkit::{ReservedPort, Server, wait_until};
use serde_json::json;

use crate::support::*;

#[derive(Default)]
struct Noise {
    is_on: AtomicBool,
    garbled: AtomicU64,
}

/// Passes on the lines of the handshake, and then frames, of which it changes a byte in some.
fn pass_on(from: TcpStream, mut to: &TcpStream, noise: &Noise, mut rng: fastrand::Rng) -> io::Result<()> {
    let mut from = BufReader::new(from);
    let mut line = String::new();
    while line != "+OK\r\n" && !line.contains(r#""gannet_side_channel":true"#) {
        if line.starts_with("CONNECT") || line.starts_with("PING") || line.starts_with("PONG") {
            return io::copy(&mut from, &mut to).map(drop);
        }
        line.clear();
        if from.read_line(&mut line)? == 0 {
            return Ok(());
        }
        to.write_all(line.as_bytes())?;
    }
    for number in 0.. {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_le_bytes(length) as usize];
        from.read_exact(&mut frame)?;
        // A greeting that is refused is not tried again for a while.
        if number > 0 && noise.is_on.load(Relaxed) && rng.u8(..8) == 0 {
            let place = rng.usize(..frame.len());
            frame[place] = rng.choice([0, 1, 0x7f, frame[place] ^ 1, frame[place].wrapping_add(2)]).unwrap();
            noise.garbled.fetch_add(1, Relaxed);
        }
        to.write_all(&[&length[..], &frame].concat())?;
    }
    Ok(())
}

fn relay(listener: TcpListener, server: SocketAddr, noise: Arc<Noise>, mut rng: fastrand::Rng) {
    for caller in listener.incoming().flatten() {
        let Ok(called) = TcpStream::connect(server) else { continue };
        for (from, to) in [(&caller, &called), (&called, &caller)] {
            let (from, to, noise, rng) =
                (from.try_clone().unwrap(), to.try_clone().unwrap(), noise.clone(), rng.fork());
            to.set_nodelay(true).unwrap();
            thread::spawn(move || (pass_on(from, &to, &noise, rng), to.shutdown(Shutdown::Both)));
        }
    }
}

/// A frame that still parses may say anything, so only the processes and core messaging must outlast it.
#[test]
fn garbled_frames_end_no_server() {
    let seed = std::env::var("GANNET_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (noise, mut rng) = (Arc::new(Noise::default()), fastrand::Rng::with_seed(seed));
    let ports = [(); 3].map(|()| (ReservedPort::any(), TcpListener::bind("127.0.0.1:0").unwrap()));
    let relays = ports.each_ref().map(|(_, listener)| listener.local_addr().unwrap());
    let start = |(index, (port, listener)): (usize, &(ReservedPort, TcpListener))| {
        let routes = relays.map(|relay| format!("nats://{relay}"));
        let cluster = format!(
            "name: C, listen: '127.0.0.1:{}', advertise: '{}', routes: {routes:?}",
            port.number, relays[index]
        );
        let server = gannet(&format!("server_name: n{index}, cluster {{ {cluster} }}")).start();
        let (listener, addr, noise, rng) =
            (listener.try_clone().unwrap(), server.route_addr(), noise.clone(), rng.fork());
        thread::spawn(move || relay(listener, addr, noise, rng));
        server
    };
    let mut servers: Vec<Server> = ports.iter().enumerate().map(start).collect();
    wait_for_catalog(&servers.iter().collect::<Vec<_>>());
    create_stream(&servers[0], json!({"max_msgs_per_subject": 2}));
    create_consumer(&servers[0], json!({}));

    noise.is_on.store(true, Relaxed);
    let (mut clients, mut round) = (servers.iter().map(Server::client).collect::<Vec<_>>(), 0);
    wait_until("enough garbled frames", || {
        round += 1;
        let (client, name) = (&mut clients[round % 3], format!("T{}", round % 4));
        let config = stream_config(json!({"name": name, "subjects": [name], "num_replicas": 1 + round % 3}));
        for (subject, body) in [
            (format!("s.{}", round % 5), payload(1)),
            (format!("$JS.API.STREAM.CREATE.{name}"), config.to_string()),
            (format!("$JS.API.STREAM.UPDATE.{name}"), config.to_string()),
            (format!("$JS.API.STREAM.DELETE.T{}", round % 9), String::new()),
            ("$JS.API.CONSUMER.MSG.NEXT.S.C".to_owned(), "1".to_owned()),
            ("$JS.API.STREAM.LIST".to_owned(), String::new()),
        ] {
            client.publish_with(&subject, Some("nobody"), &[], body);
        }
        client.flush();
        noise.garbled.load(Relaxed) >= 200
    });
    clients.iter_mut().for_each(|client| client.flush());
    for server in &mut servers {
        assert!(server.is_running() && !server.log().contains("panicked"), "{}", server.log());
    }
}
