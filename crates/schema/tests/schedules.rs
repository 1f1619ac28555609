//! When schedules fire.

use gannet_reason::Code;
use gannet_schema::{SECOND, Schedule, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn time(text: &str) -> i64 {
    Timestamp::parse(text).unwrap().0
}

/// The next two firings.
fn firings(line: &str, zone: Option<&str>, from: &str) -> [String; 2] {
    let schedule = Schedule::parse(line.as_bytes(), zone.map(str::as_bytes), time(from)).unwrap();
    let first = schedule.first(time(from)).unwrap();
    [first, schedule.next_after(first).unwrap_or(0)].map(|time| Timestamp(time).to_string())
}

#[test]
fn each_form_fires_when_it_should() {
    let friday = "2027-01-01T10:20:30.6Z";
    for (line, expected) in [
        ("@at 2020-01-01T01:00:00+01:00", ["2020-01-01T00:00:00Z", "0001-01-01T00:00:00Z"]),
        ("@every 1m", ["2027-01-01T10:21:31Z", "2027-01-01T10:22:31Z"]),
        ("@hourly", ["2027-01-01T11:00:00Z", "2027-01-01T12:00:00Z"]),
        ("@midnight", ["2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z"]),
        ("@weekly", ["2027-01-03T00:00:00Z", "2027-01-10T00:00:00Z"]),
        ("@monthly", ["2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z"]),
        ("@annually", ["2028-01-01T00:00:00Z", "2029-01-01T00:00:00Z"]),
        ("@yearly", ["2028-01-01T00:00:00Z", "2029-01-01T00:00:00Z"]),
        ("* * * ? * *", ["2027-01-01T10:20:31Z", "2027-01-01T10:20:32Z"]),
        ("5/40  20,22 * * * *", ["2027-01-01T10:20:45Z", "2027-01-01T10:22:05Z"]),
        ("0 0 9-17/8 * * Mon-TUE", ["2027-01-04T09:00:00Z", "2027-01-04T17:00:00Z"]),
        ("0 0 0 29 feb *", ["2028-02-29T00:00:00Z", "2032-02-29T00:00:00Z"]),
        ("0 0 0 5 * sun", ["2027-01-03T00:00:00Z", "2027-01-05T00:00:00Z"]),
        ("0 0 0 */4 * sun", ["2027-01-03T00:00:00Z", "2027-01-05T00:00:00Z"]),
        ("0 0 0 */1 * sun", ["2027-01-03T00:00:00Z", "2027-01-10T00:00:00Z"]),
    ] {
        assert_eq!(firings(line, None, friday), expected, "{line}");
    }
}

#[test]
fn a_skipped_local_time_does_not_fire_and_a_repeated_one_fires_twice() {
    let half_past_two = |from| firings("0 30 2 * * *", Some("Europe/Berlin"), from);
    assert_eq!(half_past_two("2027-03-27T00:00:00Z"), ["2027-03-27T01:30:00Z", "2027-03-29T00:30:00Z"]);
    assert_eq!(half_past_two("2027-10-30T12:00:00Z"), ["2027-10-31T00:30:00Z", "2027-10-31T01:30:00Z"]);
}

#[test]
fn anything_else_is_refused() {
    let refusal = |line: &str, zone: Option<&str>| {
        Schedule::parse(line.as_bytes(), zone.map(str::as_bytes), SECOND).unwrap_err().code()
    };
    let lines = "@at noon|@every 999ms|@every 5|@Daily|* * * * *|* * * * * * *|60 * * * * *|* * * * * 7|\
        * * * L * *|* * * 0 * *|*/0 * * * * *|1/2/3 * * * * *|1-2-3 * * * * *|5-1 * * * * *|, * * * * *|0 0 0 30 2 *";
    for line in lines.split('|') {
        assert_eq!(refusal(line, None), Code::MessageSchedulesPatternInvalid, "{line}");
    }
    assert_eq!(refusal("@every 1s", Some("UTC")), Code::MessageSchedulesPatternInvalid);
    for zone in ["", "Mars/Olympus", "+01:00", "../etc/hostname", "Etc/Unknown"] {
        assert_eq!(refusal("@daily", Some(zone)), Code::MessageSchedulesTimeZoneInvalid, "{zone}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_cron_line_fires_later_and_skips_no_firing(
        line in r"((\*|[1-3]|[1-3]-[3-6]|1,5)(/[1-9])? ){6}",
        zone in "UTC|Australia/Lord_Howe|America/Santiago",
        now in any::<i64>(),
    ) {
        if let Ok(schedule) = Schedule::parse(line.as_bytes(), Some(zone.as_bytes()), now) {
            let next = schedule.next_after(now).unwrap();
            prop_assert!(next > now && next % SECOND == 0);
            prop_assert_eq!(schedule.next_after(next - 1), Some(next));
            prop_assert_eq!(schedule.next_after(now + (next - now) / 2), Some(next));
        }
    }
}
