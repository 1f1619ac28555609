//! Cron lines of six fields, in nats-server's dialect: Sunday is only 0, and there is no `L`, `W` or `#`.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::SECOND;

/// Long enough to reach a 29 February.
const HORIZON_YEARS: i16 = 5;

const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// The local times that a line matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cron {
    second: Field,
    minute: Field,
    hour: Field,
    day: Field,
    month: Field,
    weekday: Field,
}

impl Cron {
    /// The error says what is wrong.
    pub fn parse(line: &str) -> Result<Self, String> {
        let line = match line {
            "@yearly" | "@annually" => "0 0 0 1 1 *",
            "@monthly" => "0 0 0 1 * *",
            "@weekly" => "0 0 0 * * 0",
            "@daily" | "@midnight" => "0 0 0 * * *",
            "@hourly" => "0 0 * * * *",
            line => line,
        };
        let fields: Vec<_> = line.split_whitespace().collect();
        let [second, minute, hour, day, month, weekday] = fields[..] else {
            return Err(format!("there are {} fields, not 6 with the seconds first,", fields.len()));
        };
        Ok(Self {
            second: Unit { name: "second", least: 0, most: 59, words: &[] }.field(second)?,
            minute: Unit { name: "minute", least: 0, most: 59, words: &[] }.field(minute)?,
            hour: Unit { name: "hour", least: 0, most: 23, words: &[] }.field(hour)?,
            day: Unit { name: "day", least: 1, most: 31, words: &[] }.field(day)?,
            month: Unit { name: "month", least: 1, most: 12, words: MONTHS }.field(month)?,
            weekday: Unit { name: "weekday", least: 0, most: 6, words: WEEKDAYS }.field(weekday)?,
        })
    }

    /// The first instant after `time` whose local time matches. So a time that summer time skips does not
    /// fire, and one that it repeats fires twice.
    pub fn next_after(&self, time: i64, zone: &TimeZone) -> Option<i64> {
        let mut instant = Timestamp::from_second(time.div_euclid(SECOND) + 1).ok()?;
        let last_year = zone.to_datetime(instant).year() + HORIZON_YEARS;
        loop {
            let local = zone.to_datetime(instant);
            let (minute, second) = (i64::from(local.minute()), i64::from(local.second()));
            let skip = if local.year() > last_year {
                return None;
            } else if !self.matches_date(local.date()) {
                let midnight = local.date().tomorrow().ok()?.to_zoned(zone.clone()).ok()?;
                (midnight.timestamp().as_second() - instant.as_second()).max(1)
            } else if !self.hour.has(local.hour()) {
                3600 - minute * 60 - second
            } else if !self.minute.has(local.minute()) {
                60 - second
            } else if !self.second.has(local.second()) {
                1
            } else {
                return instant.as_second().checked_mul(SECOND);
            };
            instant = instant.checked_add(SignedDuration::from_secs(skip)).ok()?;
        }
    }

    /// A line that restricts both the day and the weekday fires on either.
    fn matches_date(&self, date: Date) -> bool {
        let (day, weekday) =
            (self.day.has(date.day()), self.weekday.has(date.weekday().to_sunday_zero_offset()));
        let needs_both = self.day.is_any || self.weekday.is_any;
        self.month.has(date.month()) && if needs_both { day && weekday } else { day || weekday }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Field {
    /// A bit for each value.
    values: u64,
    /// It was written as `*` or `?`.
    is_any: bool,
}

impl Field {
    fn has(self, value: i8) -> bool {
        self.values & (1 << value) != 0
    }
}

/// What one field may hold. `words` name the values from `least` on.
struct Unit {
    name: &'static str,
    least: usize,
    most: usize,
    words: &'static [&'static str],
}

impl Unit {
    fn field(&self, list: &str) -> Result<Field, String> {
        let Self { name, least, most, .. } = self;
        // A field without values would send the search through every second of five years.
        if list.bytes().all(|byte| byte == b',') {
            return Err(format!("there is no {name}"));
        }
        list.split(',').filter(|term| !term.is_empty()).try_fold(Field::default(), |sum, term| {
            let Field { values, is_any } =
                self.term(term).ok_or_else(|| format!("{term:?} is no {name} from {least} to {most}"))?;
            Ok(Field { values: sum.values | values, is_any: sum.is_any || is_any })
        })
    }

    /// `*`, `N` or `N-M`, each with an optional `/STEP`. `N/STEP` runs to the greatest value.
    fn term(&self, term: &str) -> Option<Field> {
        let (span, step) = match term.split_once('/') {
            Some((span, step)) => (span, Some(step.parse().ok().filter(|&step: &usize| step > 0)?)),
            None => (term, None),
        };
        let (first, last, is_any) = match span.split_once('-').map_or((span, None), |(a, b)| (a, Some(b))) {
            ("*" | "?", _) => (self.least, self.most, step.is_none_or(|step| step == 1)),
            (first, Some(last)) => (self.value(first)?, self.value(last)?, false),
            (first, None) if step.is_some() => (self.value(first)?, self.most, false),
            (only, None) => (self.value(only)?, self.value(only)?, false),
        };
        let values = (first..=last).step_by(step.unwrap_or(1)).map(|value| 1 << value).sum();
        (first <= last).then_some(Field { values, is_any })
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.words.iter().position(|word| word.eq_ignore_ascii_case(text));
        let value = named.map(|at| self.least + at).or_else(|| text.parse().ok())?;
        (self.least..=self.most).contains(&value).then_some(value)
    }
}
