//! Prints a run's events and the servers' log lines, if `GANNET_TRACE` is set.

use std::cell::Cell;
use std::sync::LazyLock;

thread_local! {
    /// The time, and the server that runs.
    static PLACE: Cell<(i64, Option<usize>)> = const { Cell::new((0, None)) };
}

static IS_ON: LazyLock<bool> = LazyLock::new(|| {
    let is_on = std::env::var_os("GANNET_TRACE").is_some() && log::set_logger(&Printer).is_ok();
    log::set_max_level(if is_on { log::LevelFilter::Trace } else { log::LevelFilter::Off });
    is_on
});

pub fn enter(now: i64, server: Option<usize>) {
    if *IS_ON {
        PLACE.set((now, server));
    }
}

struct Printer;

impl log::Log for Printer {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let (now, server) = PLACE.get();
        let server = server.map_or("--".to_owned(), |server| format!("s{server}"));
        println!("{:9.4} {server} {}", now as f64 / 1e9, record.args());
    }

    fn flush(&self) {}
}
