//! A relay on loopback that a test can cut, stall and restore.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use crate::ReservedPort;

/// A direction in a [`Cable`].
#[derive(Clone, Copy)]
pub enum Way {
    /// From the server that dials.
    Out,
    /// From the server that listens.
    Back,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    is_dropped: bool,
    stalled: [bool; 2],
    carried: [usize; 2],
    connections: usize,
    sockets: Vec<Arc<TcpStream>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a cable's state")
    }
}

/// Passes connections on to one address.
///
/// Servers tell each other their real addresses, which lead round the cable. Give the listening one
/// `advertise` with [`Cable::addr`], or a hub `no_advertise: true`.
pub struct Cable {
    port: ReservedPort,
    shared: Arc<Shared>,
}

impl Cable {
    pub fn to(target: SocketAddr) -> Self {
        let cable = Self { port: ReservedPort::any(), shared: Arc::default() };
        let listener = crate::wait_for("the cable's port", || TcpListener::bind(cable.addr()).ok());
        let shared = cable.shared.clone();
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let mut state = shared.state();
                if state.is_dropped {
                    return;
                }
                let Some(Ok(callee)) = (!state.is_cut).then(|| TcpStream::connect(target)) else { continue };
                let (caller, callee) = (Arc::new(caller), Arc::new(callee));
                state.connections += 1;
                state.sockets.extend([caller.clone(), callee.clone()]);
                for (way, from, to) in
                    [(Way::Out, caller.clone(), callee.clone()), (Way::Back, callee, caller)]
                {
                    let shared = shared.clone();
                    thread::spawn(move || carry(&shared, way, &from, &to));
                }
            }
        });
        cable
    }

    /// The address to dial in place of the target's.
    pub fn addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port.number).into()
    }

    /// `nats://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("nats://{}", self.addr())
    }

    /// Closes all connections, with what they hold, and any new one until [`Cable::restore`].
    pub fn cut(&self) {
        let mut state = self.shared.state();
        (state.is_cut, state.stalled) = (true, [false; 2]);
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        self.shared.changed.notify_all();
    }

    /// Passes nothing on in either direction, not even a close, until [`Cable::restore`].
    pub fn stall(&self) {
        self.shared.state().stalled = [true; 2];
    }

    /// [`Cable::stall`] in one direction.
    pub fn stall_one(&self, way: Way) {
        self.shared.state().stalled[way as usize] = true;
    }

    /// Ends a cut or a stall. What a stall has held back arrives.
    pub fn restore(&self) {
        let mut state = self.shared.state();
        (state.is_cut, state.stalled) = (false, [false; 2]);
        self.shared.changed.notify_all();
    }

    /// How many connections it has passed on so far.
    pub fn connections(&self) -> usize {
        self.shared.state().connections
    }

    /// How many bytes it has passed on so far.
    pub fn carried(&self, way: Way) -> usize {
        self.shared.state().carried[way as usize]
    }
}

fn carry(shared: &Shared, way: Way, mut from: &TcpStream, mut to: &TcpStream) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        let flowing = shared.changed.wait_while(shared.state(), |state| state.stalled[way as usize]);
        flowing.expect("a cable's state").carried[way as usize] += count;
        if count == 0 || to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
    // Only closing a socket resets a peer that is still writing to it.
    shared.state().sockets.retain(|socket| !std::ptr::eq(&**socket, to));
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.cut();
        self.shared.state().is_dropped = true;
        // Wakes the listening thread.
        let _ = TcpStream::connect(self.addr());
    }
}
