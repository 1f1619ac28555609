//! When a scheduled message fires.

mod cron;

use gannet_reason::{Code, Refusal};
use jiff::tz::TimeZone;

use crate::rules::refuse_if;
use crate::{SECOND, Timestamp, parse_duration};
use cron::Cron;

/// The value of `Nats-Schedule`. Times are nanoseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(Rule);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    At(i64),
    Every(i64),
    Cron(Cron, TimeZone),
}

impl Schedule {
    /// Reads `Nats-Schedule` and, if the message has it, `Nats-Schedule-Time-Zone`; refuses with 10223 or
    /// 10189. A cron line must fire within five years of `now`.
    ///
    /// The first use of a zone reads the system's time zone database.
    pub fn parse(value: &[u8], time_zone: Option<&[u8]>, now: i64) -> Result<Self, Refusal> {
        let zone = time_zone.map(find_zone).transpose()?;
        let text = String::from_utf8_lossy(value);
        let invalid = |problem: &str| {
            Refusal::new(Code::MessageSchedulesPatternInvalid)
                .cause(format_args!("{problem} in the schedule {text:?}"))
        };
        refuse_if!(
            zone.is_some() && (text.starts_with("@at ") || text.starts_with("@every ")),
            invalid("a time zone has no meaning").fix("remove Nats-Schedule-Time-Zone")
        );
        let rule = match text.split_once(' ') {
            Some(("@at", time)) => {
                Rule::At(Timestamp::parse(time).ok_or_else(|| invalid("the time is not RFC 3339"))?.0)
            }
            Some(("@every", interval)) => Rule::Every(
                parse_duration(interval)
                    .filter(|&nanos| nanos >= SECOND)
                    .ok_or_else(|| invalid("the interval is not a duration of 1s or more"))?,
            ),
            _ => {
                let cron = Cron::parse(&text).map_err(|problem| invalid(&problem))?;
                let zone = zone.unwrap_or(TimeZone::UTC);
                refuse_if!(
                    cron.next_after(now, &zone).is_none(),
                    invalid("no day of the next five years is")
                );
                Rule::Cron(cron, zone)
            }
        };
        Ok(Self(rule))
    }

    /// Whether it fires more than once: all but `@at`.
    pub fn repeats(&self) -> bool {
        !matches!(self.0, Rule::At(_))
    }

    /// When a schedule that was stored at `time` fires first. An `@at` that has passed is due at once.
    pub fn first(&self, time: i64) -> Option<i64> {
        match self.0 {
            Rule::At(at) => Some(at),
            _ => self.next_after(time),
        }
    }

    /// The first firing later than `time`. An interval counts from the whole second nearest to `time`.
    pub fn next_after(&self, time: i64) -> Option<i64> {
        match &self.0 {
            Rule::At(at) => Some(*at).filter(|&at| at > time),
            Rule::Every(interval) => {
                let second = time.checked_add(SECOND / 2)?.div_euclid(SECOND);
                Some(second.checked_mul(SECOND)?.saturating_add(*interval))
            }
            Rule::Cron(cron, zone) => cron.next_after(time, zone),
        }
    }
}

fn find_zone(name: &[u8]) -> Result<TimeZone, Refusal> {
    let name = String::from_utf8_lossy(name);
    let zone = match &*name {
        "UTC" => Some(TimeZone::UTC),
        "Local" => Some(TimeZone::system()),
        name => TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()),
    };
    zone.ok_or_else(|| {
        Refusal::new(Code::MessageSchedulesTimeZoneInvalid)
            .cause(format_args!("this server's time zone database has no {name:?}"))
            .fix("give an IANA name such as Europe/Berlin, or install tzdata on the server")
    })
}
