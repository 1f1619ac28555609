//! The top level.

use std::time::Duration;

use super::endpoint::{address, port};
use super::{
    Block, Checked, Field, accounts, cluster, domains, gateway, jetstream, leafnodes, mappings, mqtt, set,
    set_some,
};
use crate::draft::{Draft, Setting};
use crate::{GLOBAL_ACCOUNT, Options, WriteTimeout};

/// Sizes on the wire are signed 32-bit numbers in clients.
const MAX_WIRE_SIZE: i64 = i32::MAX as i64;
const MIN_LAME_DUCK: Duration = Duration::from_secs(30);

pub(super) const SERVER: Block<Draft> = Block {
    keys: &[
        ("listen", listen),
        ("host net", |d, f| set_some(&mut d.options.host, f.optional_text()?)),
        ("port", |d, f| set_some(&mut d.options.port, port(f)?)),
        ("client_advertise", |d, f| {
            set(&mut d.mark(Setting::Advertise, f.at()).client_advertise, f.optional_text()?)
        }),
        ("server_name", |d, f| set(&mut d.mark(Setting::Name, f.at()).server_name, f.optional_text()?)),
        ("server_tags", tags),
        ("server_metadata", metadata),
        ("pidfile pid_file", |d, f| set(&mut d.options.pid_file, f.path()?)),
        ("ports_file_dir", |d, f| set(&mut d.options.ports_file_dir, f.path()?)),
        // Limits
        ("max_connections max_conn", |d, f| set(&mut d.options.max_connections, f.limit()?.unwrap_or(0))),
        ("max_payload", |d, f| {
            let size = f.count_or(Options::default().max_payload, MAX_WIRE_SIZE)?;
            set(&mut d.mark(Setting::Payload, f.at()).max_payload, size)
        }),
        ("max_pending", |d, f| {
            let size = f.count_or(Options::default().max_pending, i64::MAX)?;
            set(&mut d.mark(Setting::Payload, f.at()).max_pending, size)
        }),
        ("max_control_line", |d, f| {
            let size = f.count_or(Options::default().max_control_line, MAX_WIRE_SIZE)?;
            set(&mut d.options.max_control_line, size)
        }),
        ("max_subscriptions max_subs", |d, f| set(&mut d.options.max_subscriptions, f.positive_limit()?)),
        ("max_sub_tokens max_subscription_tokens", |d, f| {
            set(&mut d.options.max_sub_tokens, Some(f.within(1..=255)?))
        }),
        ("no_header_support", |d, f| set(&mut d.options.no_header_support, f.bool()?)),
        // Timing
        ("ping_interval", |d, f| set_some(&mut d.options.ping_interval, f.interval()?)),
        ("ping_max", |d, f| {
            set(&mut d.options.ping_max, f.count_or(Options::default().ping_max, i32::MAX.into())?)
        }),
        ("write_deadline", |d, f| set_some(&mut d.options.write_deadline, f.interval()?)),
        ("write_timeout", |d, f| set(&mut d.options.write_timeout, write_timeout(f)?)),
        ("lame_duck_duration", |d, f| {
            let duration = f.duration()?.filter(|duration| *duration >= MIN_LAME_DUCK);
            set(&mut d.options.lame_duck_duration, duration.ok_or_else(|| f.must_be("at least 30 seconds"))?)
        }),
        ("lame_duck_grace_period", |d, f| {
            set_some(&mut d.mark(Setting::GracePeriod, f.at()).lame_duck_grace_period, f.duration()?)
        }),
        ("no_fast_producer_stall", |d, f| set(&mut d.options.no_fast_producer_stall, f.bool()?)),
        // Log
        ("debug", |d, f| set(&mut d.options.log.debug, f.bool()?)),
        ("trace", |d, f| set(&mut d.options.log.trace, f.bool()?)),
        ("trace_verbose", |d, f| {
            d.options.log.trace |= f.bool()?;
            set(&mut d.options.log.trace_verbose, f.bool()?)
        }),
        ("trace_headers", |d, f| {
            d.options.log.trace |= f.bool()?;
            set(&mut d.options.log.trace_headers, f.bool()?)
        }),
        ("max_traced_msg_len", |d, f| set(&mut d.options.log.max_traced_msg_len, f.positive_limit()?)),
        ("logtime", |d, f| set(&mut d.options.log.time, f.bool()?)),
        ("logtime_utc", |d, f| set(&mut d.options.log.utc, f.bool()?)),
        ("logfile log_file", |d, f| set(&mut d.options.log.file, f.path()?)),
        ("logfile_size_limit log_size_limit", |d, f| set(&mut d.options.log.size_limit, f.positive_limit()?)),
        ("logfile_max_num log_max_num", |d, f| set(&mut d.options.log.max_files, f.positive_limit()?)),
        // Monitoring
        ("http", |d, f| {
            (d.http_host, d.http_port) = address(f)?;
            Ok(())
        }),
        ("http_port monitor_port", |d, f| set(&mut d.http_port, port(f)?)),
        ("http_base_path", |d, f| set(&mut d.http_base_path, f.text()?.into())),
        // Accounts
        ("accounts", accounts::accounts),
        ("system_account system", |d, f| {
            set(&mut d.mark(Setting::SystemAccount, f.at()).system_account, f.optional_text()?)
        }),
        ("no_system_account no_system no_sys_acc", |d, f| set(&mut d.options.no_system_account, f.bool()?)),
        ("mappings maps", |d, f| mappings::read(&mut d.options.mappings, GLOBAL_ACCOUNT, f)),
        ("cluster", cluster::read),
        ("gateway", gateway::read),
        ("leafnodes leaf", leafnodes::read),
        // JetStream
        ("feature_flags", feature_flags),
        ("jetstream", jetstream::server),
        ("default_js_domain", domains::read_defaults),
        ("mqtt", mqtt::read),
        ("store_dir storedir", jetstream::store_dir),
        // It leaves nats-server with the small caches of its readers, and gannet never has any other.
        ("disable_sublist_cache no_sublist_cache", |_, f| f.bool().map(drop)),
    ],
    not_built: "prof_port prof_block_rate",
};

fn listen(draft: &mut Draft, field: Field) -> Checked<()> {
    let (host, port) = address(field)?;
    set_some(&mut draft.options.host, host)?;
    set_some(&mut draft.options.port, port)
}

fn tags(draft: &mut Draft, field: Field) -> Checked<()> {
    let mut seen = std::collections::HashSet::new();
    for item in field.one_or_many() {
        let tag = item.text()?.trim().to_lowercase();
        if !tag.is_empty() && seen.insert(tag.clone()) {
            draft.options.server_tags.push(tag);
        }
    }
    Ok(())
}

fn metadata(draft: &mut Draft, field: Field) -> Checked<()> {
    for entry in field.entries()? {
        draft.options.server_metadata.insert(entry.key.into(), entry.text()?.into());
    }
    Ok(())
}

/// Unknown names pass, so that one file can serve servers of several versions.
fn feature_flags(draft: &mut Draft, field: Field) -> Checked<()> {
    for flag @ Field { key, .. } in field.entries()? {
        field.report.record(flag.bool().map(|is_on| {
            let Options { feature_flags, unknown_feature_flags, .. } = &mut draft.options;
            match feature_flags.named_mut().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
                Some((_, known)) => *known = is_on,
                None => unknown_feature_flags.push(key.into()),
            }
        }));
    }
    Ok(())
}

pub(super) fn write_timeout(field: Field) -> Checked<WriteTimeout> {
    match field.text()?.to_ascii_lowercase().as_str() {
        "default" => Ok(WriteTimeout::Default),
        "close" => Ok(WriteTimeout::Close),
        "retry" => Ok(WriteTimeout::Retry),
        _ => Err(field.must_be("default, close or retry")),
    }
}
