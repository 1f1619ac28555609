//! The links between servers. Within a session each is a queue, and one that is cut holds its frames.

use std::collections::VecDeque;

use gannet_replica::Node;
use gannet_store::GroupId;

use crate::watch::Status;

#[derive(Clone)]
pub enum Frame {
    /// Begins a session.
    Hello(Node, u64),
    Closed,
    Status(Status),
    Letters(Vec<(GroupId, Vec<u8>)>),
}

#[derive(Clone, Default)]
struct Wire {
    session: u64,
    frames: VecDeque<(i64, Frame)>,
    cut_until: i64,
}

pub struct Network {
    /// By receiver, then by sender.
    wires: Vec<Vec<Wire>>,
}

impl Network {
    pub fn new(servers: usize) -> Self {
        Self { wires: vec![vec![Wire::default(); servers]; servers] }
    }

    /// A sender that has yet to notice the end of its session loses the frame.
    pub fn send(&mut self, from: usize, to: usize, session: u64, arrival: i64, frame: Frame) {
        let wire = &mut self.wires[to][from];
        if wire.session == session {
            wire.frames.push_back((arrival, frame));
        }
    }

    /// Loses what is under way between the two. Gives the number of their next session.
    pub fn end_session(&mut self, one: usize, other: usize) -> u64 {
        for (from, to) in [(one, other), (other, one)] {
            self.wires[to][from].frames.clear();
            self.wires[to][from].session += 1;
        }
        self.wires[one][other].session
    }

    pub fn cut(&mut self, from: usize, to: usize, until: i64) {
        self.wires[to][from].cut_until = until;
    }

    pub fn mend_all(&mut self) {
        self.wires.iter_mut().flatten().for_each(|wire| wire.cut_until = 0);
    }

    /// When the server's next frame comes, and from whom.
    pub fn next_arrival(&self, to: usize) -> Option<(i64, usize)> {
        let arrival = |(from, wire): (usize, &Wire)| Some((wire.frames.front()?.0.max(wire.cut_until), from));
        self.wires[to].iter().enumerate().filter_map(arrival).min()
    }

    pub fn receive(&mut self, from: usize, to: usize) -> Frame {
        self.wires[to][from].frames.pop_front().unwrap().1
    }
}
