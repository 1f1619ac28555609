//! What the machine can do with no server in the way.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Workload, plain};
use crate::client::payload;
use crate::lab::{Budget, Lab};
use crate::metrics::{self, BANDWIDTH, RATE, Readings};
use crate::os;

pub const ALL: &[Workload] = &[
    plain("floor.loopback-copy", "one TCP connection, 64 KiB writes", loopback_copy),
    plain("floor.ping-pong", "a 128 B round trip between two threads", ping_pong),
    plain("floor.sync-append", "append 128 B, then fdatasync", |lab| sync(lab, false)),
    plain("floor.sync-overwrite", "the same into a file already written with zeroes", |lab| sync(lab, true)),
    plain("floor.disk-write", "1 MiB writes, with an fdatasync after every 32", disk_write),
];

const MIB: usize = 1 << 20;

/// Times each call of `step` until the budget is spent.
fn repeat(budget: Budget, mut step: impl FnMut(u64) -> Result<()>) -> Result<Vec<Duration>> {
    let started = Instant::now();
    let mut times = Vec::new();
    while budget.left(times.len() as u64, started) > 0 {
        os::keep_going()?;
        let before = Instant::now();
        step(times.len() as u64)?;
        times.push(before.elapsed());
    }
    Ok(times)
}

fn per_second(times: &[Duration]) -> f64 {
    times.len() as f64 / times.iter().sum::<Duration>().as_secs_f64()
}

fn latency(times: Vec<Duration>) -> Readings {
    [vec![(RATE, per_second(&times))], metrics::percentiles(times)].concat()
}

fn socket_pair() -> Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (near, far) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    Ok((near, far))
}

fn loopback_copy(lab: &Lab) -> Result<Readings> {
    const CHUNK: usize = 64 << 10;
    let (mut near, mut far) = socket_pair()?;
    let reader = thread::spawn(move || {
        let mut chunk = vec![0; CHUNK];
        std::iter::from_fn(|| far.read_exact(&mut chunk).ok()).count()
    });
    let chunk = vec![1; CHUNK];
    let times = repeat(lab.timed(), |_| Ok(near.write_all(&chunk)?))?;
    drop(near);
    ensure!(reader.join().ok() == Some(times.len()), "not all that was written was read");
    Ok(vec![(BANDWIDTH, per_second(&times) * CHUNK as f64 / MIB as f64)])
}

fn ping_pong(lab: &Lab) -> Result<Readings> {
    let (mut near, mut far) = socket_pair()?;
    thread::spawn(move || {
        let mut message = [0; 128];
        while far.read_exact(&mut message).and_then(|()| far.write_all(&message)).is_ok() {}
    });
    let mut message = Vec::new();
    let times = repeat(lab.timed(), |number| {
        message.clear();
        payload::write(&mut message, number, 128);
        near.write_all(&message)?;
        message.fill(0);
        near.read_exact(&mut message)?;
        payload::expect(&message, 128, number)
    })?;
    Ok(latency(times))
}

fn sync(lab: &Lab, preallocated: bool) -> Result<Readings> {
    let (path, budget, record) = (lab.folder.join("log"), Budget { count: 20_000, ..lab.timed() }, [1; 128]);
    let mut file = File::create(&path)?;
    if preallocated {
        // Page by page: one large write can make large folios, which are then written back whole.
        for _ in 0..(budget.count as usize * record.len()).div_ceil(4096) {
            file.write_all(&[0; 4096])?;
        }
        file.rewind()?;
    }
    file.sync_all()?;
    Ok(latency(repeat(budget, |_| Ok(file.write_all(&record).and_then(|()| file.sync_data())?))?))
}

fn disk_write(lab: &Lab) -> Result<Readings> {
    const WRITES_PER_SYNC: u32 = 32;
    let mut file = File::create(lab.folder.join("log"))?;
    let mut block = Vec::new();
    (0..(MIB / 4096) as u64).for_each(|number| payload::write(&mut block, number, 4096));
    let times = repeat(lab.up_to(32), |_| {
        (0..WRITES_PER_SYNC).try_for_each(|_| file.write_all(&block))?;
        Ok(file.sync_data()?)
    })?;
    Ok(vec![(BANDWIDTH, per_second(&times) * f64::from(WRITES_PER_SYNC))])
}
