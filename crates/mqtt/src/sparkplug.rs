//! What a broker that is aware of Sparkplug B owes its clients.

/// A birth is published again, retained, under this and its subject.
pub(crate) const CERTIFICATES: &[u8] = b"$sparkplug.certificates.";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Event {
    Birth,
    Death,
}

/// Reads the subject of `spBv1.0/GROUP/TYPE/NODE[/DEVICE]`.
#[inline]
pub(crate) fn event(subject: &[u8]) -> Option<Event> {
    let levels: Vec<&[u8]> = gannet_subject::tokens(subject.strip_prefix(b"spBv1//0.")?).take(5).collect();
    match levels.get(1).filter(|_| matches!(levels.len(), 3 | 4)).copied()? {
        b"NBIRTH" | b"DBIRTH" => Some(Event::Birth),
        b"NDEATH" | b"DDEATH" => Some(Event::Death),
        _ => None,
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// The protobuf message with its field 1, the timestamp, set. `None` if it is no protobuf message.
pub fn with_timestamp(mut payload: &[u8], mut milliseconds: u64) -> Option<Vec<u8>> {
    const TIMESTAMP: u64 = 1 << 3;
    let mut stamped = vec![TIMESTAMP as u8];
    while milliseconds >= 0x80 {
        stamped.push(milliseconds as u8 | 0x80);
        milliseconds >>= 7;
    }
    stamped.push(milliseconds as u8);
    while !payload.is_empty() {
        let field = payload;
        let key = varint(&mut payload)?;
        let length = match key & 7 {
            0 => varint(&mut payload).map(|_| 0)?,
            1 => 8,
            2 => usize::try_from(varint(&mut payload)?).ok()?,
            5 => 4,
            _ => return None,
        };
        payload = payload.get(length..)?;
        if key != TIMESTAMP {
            stamped.extend_from_slice(&field[..field.len() - payload.len()]);
        }
    }
    Some(stamped)
}
